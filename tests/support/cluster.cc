#include "tests/support/cluster.h"

#include <algorithm>

#include "tests/support/toy_data.h"

namespace tandem {

Program& ClusterTest::Start(const std::string& executable, const std::string& config,
                            const Words& launcher) {
  const Path file = WriteTestFile(absl::StrCat(programs_.size(), ".txtpb"), config);
  return programs_.emplace_back(Words{executable, "--config", file}, launcher);
}

Program& ClusterTest::StartCoordinator(const std::string& config, const Words& launcher) {
  const Path address_file = TestDir() / "address";
  std::filesystem::remove(address_file);
  Program& server = Start("tandem-server",
                          absl::StrCat("name: 'first' address_file: 'address' listen: '",
                                       address_.empty() ? "127.0.0.1:0" : address_, "' ", config),
                          launcher);
  EXPECT_TRUE(Eventually([&] { return Exists(address_file) || server.Wait(0) >= 0; }));
  address_ = ReadFile(address_file).value_or("");
  EXPECT_NE(address_, "") << server.err();
  return server;
}

Program& ClusterTest::StartShard(const std::string& config) {
  return Start("tandem-server", absl::StrCat("name: 'second' listen: '127.0.0.1:0' coordinator: '",
                                             address_, "' ", config));
}

Program& ClusterTest::StartRelay() {
  return Start("tandem-server",
               "name: 'relay' roles: RELAY site: 'here' listen: '127.0.0.1:0' coordinator: '" +
                   address_ + "'");
}

Program& ClusterTest::StartWorker(const std::string& name, const Words& launcher,
                                  const std::string& device) {
  return Start(
      "tandem-worker",
      absl::StrCat("name: '", name, "' coordinator: '", address_, "' site: 'here' device: ", device,
                   " threads: 1 data_root: '", name, "'"),
      launcher);
}

std::string ClusterTest::Submit(const std::string& changes) {
  return client().Submit(Parse<Job>(ToyJobText(TestDir()) + changes)).value();
}

JobStatus ClusterTest::Await(const std::string& id,
                             absl::FunctionRef<bool(const JobStatus&)> condition) {
  const Client coordinator = client();
  JobStatus job;
  EXPECT_TRUE(Eventually([&] {
    if (const auto status = coordinator.Status(id); status.ok()) job = status->jobs(0);
    return condition(job) || job.state() > JobStatus::RUNNING;
  })) << job.DebugString();
  EXPECT_TRUE(condition(job)) << job.DebugString();
  return job;
}

JobStatus ClusterTest::AwaitEnd(const std::string& id) {
  return Await(id, [](const JobStatus& job) { return job.state() > JobStatus::RUNNING; });
}

JobStatus ClusterTest::Cancel(const std::string& id) {
  EXPECT_OK(client().Cancel(id));
  return AwaitEnd(id);
}

std::string ClusterTest::SubmitEndless(const std::string& changes) {
  std::string id = Submit("stop { steps: 1000000000 } " + changes);
  Await(id, [](const JobStatus& job) { return job.rounds() > 0; });
  return id;
}

JobStatus ClusterTest::AwaitProgress(const std::string& id, int workers) {
  const auto trains = [=](const JobStatus& job) {
    return job.workers_size() == workers && job.waiting_for().empty() &&
           std::ranges::all_of(job.workers(), &WorkerStatus::rounds);
  };
  // A report may tell of rounds from before a fault, so two more are awaited.
  JobStatus last = Await(id, trains);
  for (int report = 0; report < 2; ++report) {
    last = Await(id, [&](const JobStatus& job) {
      return trains(job) && job.workers(0).rounds() > last.rounds();
    });
  }
  return last;
}

bool ClusterTest::AwaitMembers(int count) {
  return Eventually(
      [&] { return client().Status().value_or(ClusterStatus()).members_size() == count; });
}

Finished ClusterTest::Ctl(Words words) const {
  return Tandem(std::move(words), {"env", "TANDEM_COORDINATOR=" + address_});
}

}  // namespace tandem
