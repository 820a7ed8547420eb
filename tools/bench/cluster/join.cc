// `tandem bench join`. One more worker is started while the job trains, and every member has a link
// of its own.

#include <algorithm>
#include <csignal>
#include <functional>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/cluster/network.h"
#include "tools/ctl/follow.h"
#include "tools/ctl/local_job.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

constexpr double kCalmSeconds = 30;

// The job at one moment.
struct JoinSample {
  double time = 0;
  int64_t rounds = 0;
  // Of the first workers.
  int64_t steps = 0;
  double train_seconds = 0;
  double wait_seconds = 0;
  int64_t largest_server_bytes = 0;
  bool has_joiner = false;
  bool joiner_has_model = false;
  bool joiner_keeps_up = false;
};

class JoinTrial {
 public:
  JoinTrial(const Client* client, std::string job_id, std::string joiner)
      : client_(client), job_id_(std::move(job_id)), joiner_(std::move(joiner)) {}

  absl::StatusOr<JoinSample> Await(const std::function<bool(const JoinSample&)>& condition) const {
    while (!AwaitStop(0.1)) {
      ASSIGN_OR_RETURN(const JoinSample sample, Look());
      if (condition(sample)) return sample;
    }
    return absl::CancelledError("interrupted");
  }

 private:
  absl::StatusOr<JoinSample> Look() const {
    ASSIGN_OR_RETURN(const ClusterStatus status, client_->Status(job_id_));
    const JobStatus& job = status.jobs(0);
    if (job.state() != JobStatus::QUEUED && job.state() != JobStatus::RUNNING) {
      RETURN_IF_ERROR(OutcomeOf(job));
      return Invalid("the job ended before the worker had joined; make it longer");
    }
    JoinSample sample{Now(), job.rounds()};
    for (const WorkerStatus& worker : job.workers()) {
      if (worker.name() != joiner_) {
        sample.steps += worker.steps();
        sample.train_seconds += worker.train_seconds();
        sample.wait_seconds += worker.wait_seconds();
        continue;
      }
      sample.has_joiner = true;
      sample.joiner_has_model = worker.rounds() > 0;
      sample.joiner_keeps_up = worker.steps() > 0 && worker.lag_rounds() == 0;
    }
    for (const MemberStatus& member : status.members()) {
      if (member.role() == MemberStatus::SHARD)
        sample.largest_server_bytes =
            std::max(sample.largest_server_bytes, member.peak_memory_bytes());
    }
    return sample;
  }

  const Client* client_;
  std::string job_id_;
  std::string joiner_;
};

}  // namespace

absl::Status BenchJoin(const Flags& flags) {
  ASSIGN_OR_RETURN(LocalJob local, LocalJob::Load(flags));
  local.data = {};
  local.job.set_max_workers(++local.cluster.workers);
  CatchStopSignals();
  ASSIGN_OR_RETURN(const auto network,
                   Network::Create(std::vector<Network::Link>(
                       local.cluster.servers + local.cluster.workers, {flags.conditions.rate})));
  RETURN_IF_ERROR(network->Enter(0));
  ASSIGN_OR_RETURN(const auto dir, TemporaryDirectory::Create());
  local.cluster.hosts = network->hosts();
  local.cluster.dir = dir->path();
  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(local.cluster));
  const std::string joiner = absl::StrCat("worker-", local.cluster.workers);
  cluster->daemon(joiner).Signal(SIGTERM);
  cluster->daemon(joiner).Wait(/*seconds=*/10);
  ASSIGN_OR_RETURN(const Client client, Client::Connect(cluster->coordinator()));
  ASSIGN_OR_RETURN(const std::string id, client.Submit(local.job));

  const JoinTrial trial(&client, id, joiner);
  ASSIGN_OR_RETURN(const JoinSample warm,
                   trial.Await([](const JoinSample& now) { return now.rounds >= 4; }));
  ASSIGN_OR_RETURN(const JoinSample calm, trial.Await([&](const JoinSample& now) {
    return now.time > warm.time + kCalmSeconds;
  }));
  RETURN_IF_ERROR(cluster->Revive());
  ASSIGN_OR_RETURN(const JoinSample asked, trial.Await(&JoinSample::has_joiner));
  ASSIGN_OR_RETURN(const JoinSample fetched, trial.Await(&JoinSample::joiner_has_model));
  ASSIGN_OR_RETURN(const JoinSample joined, trial.Await(&JoinSample::joiner_keeps_up));
  RETURN_IF_ERROR(client.CancelUnsaved(id).status());

  const auto speed = [](const JoinSample& from, const JoinSample& to) {
    return static_cast<double>(to.steps - from.steps) / (to.time - from.time);
  };
  const auto row = [&](const char* name, const JoinSample& from, const JoinSample& to) {
    return std::vector<std::string>{
        name,
        absl::StrFormat("%.1f", to.time - from.time),
        absl::StrCat(to.rounds - from.rounds),
        absl::StrFormat("%.2f", speed(from, to)),
        absl::StrFormat("%.0f%%", 100 * speed(from, to) / speed(warm, calm)),
        absl::StrFormat("%.1f%%", 100 * (to.wait_seconds - from.wait_seconds) /
                                      std::max(to.train_seconds - from.train_seconds, 1e-9)),
        absl::StrFormat("%d MiB", to.largest_server_bytes >> 20)};
  };
  std::cout << FormatTable({{"WHILE", "SECONDS", "ROUNDS", "OTHERS' STEPS/S", "OF CALM",
                             "THEY WAITED", "A SHARD'S PEAK"},
                            row("calm", warm, calm),
                            row("a worker joins", asked, joined),
                            row("  its snapshot travels", asked, fetched),
                            row("  it takes the log", fetched, joined)});
  return absl::OkStatus();
}

}  // namespace tandem
