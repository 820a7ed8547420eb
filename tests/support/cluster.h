// A fixture with daemons on loopback, started one by one from config files.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "tests/support/expect.h"
#include "tests/support/programs.h"
#include "tools/ctl/client.h"

namespace tandem {

class ClusterTest : public testing::Test {
 protected:
  // `config` is added to the daemon's file. The coordinator keeps its address when it restarts.
  Program& StartCoordinator(const std::string& config = "", const Words& launcher = {});
  Program& StartShard(const std::string& config = "");
  Program& StartRelay();
  // Workers are at the relay's site.
  Program& StartWorker(const std::string& name, const Words& launcher = {},
                       const std::string& device = "CPU");
  Program& Start(const std::string& executable, const std::string& config,
                 const Words& launcher = {});

  // The toy job, with `changes` merged in. Returns its id.
  std::string Submit(const std::string& changes = "");
  // The first status of the job that satisfies `condition`.
  JobStatus Await(const std::string& id, absl::FunctionRef<bool(const JobStatus&)> condition);
  JobStatus AwaitEnd(const std::string& id);
  // Returns its status once it has stored its checkpoint and ended.
  JobStatus Cancel(const std::string& id);
  // Submits a job that never ends, and returns once it has completed a round.
  std::string SubmitEndless(const std::string& changes = "");
  // Returns once the job has that many workers, and has then completed more rounds.
  JobStatus AwaitProgress(const std::string& id, int workers);
  bool AwaitMembers(int count);
  // The output of `tandem logs`.
  std::string Logs(const std::string& id) const { return Ctl({"logs", id}).out; }

  Client client() const { return Client::Connect(address_, {.credentials = credentials_}).value(); }
  // Runs a command of the CLI against the coordinator.
  Finished Ctl(Words words) const;

  std::string address_;
  // Those of client().
  std::string credentials_;

 private:
  std::deque<Program> programs_;
};

}  // namespace tandem
