// `tandem bench soak`.

#include <unistd.h>

#include <fstream>
#include <iostream>
#include <iterator>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "tools/bench/benchmarks.h"
#include "tools/ctl/follow.h"
#include "tools/ctl/local_job.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

std::string Resources(const Child& daemon) {
  const Path folder = absl::StrCat("/proc/", daemon.pid());
  const auto count = [&](const char* name) {
    std::error_code ignored;
    return std::distance(std::filesystem::directory_iterator(folder / name, ignored), {});
  };
  double size = 0;
  double resident = 0;
  std::ifstream(folder / "statm") >> size >> resident;
  return absl::StrFormat("%.1f MB, %d, %d", resident * getpagesize() / 1e6, count("task"),
                         count("fd"));
}

}  // namespace

absl::Status BenchSoak(const Flags& flags) {
  ASSIGN_OR_RETURN(LocalJob local, LocalJob::Load(flags));
  local.data = {};
  ASSIGN_OR_RETURN(const auto dir, TemporaryDirectory::Create());
  local.cluster.dir = dir->path();
  CatchStopSignals();
  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(local.cluster));
  ASSIGN_OR_RETURN(const Client client, Client::Connect(cluster->coordinator()));
  const std::vector<std::string> daemons = {
      "server-1", absl::StrCat("server-", local.cluster.servers), "worker-1"};
  Rows rows = {{"JOBS", "ROUNDS"}};
  rows[0].insert(rows[0].end(), daemons.begin(), daemons.end());
  int64_t rounds = 0;
  for (int done = 1; done <= flags.jobs; ++done) {
    ASSIGN_OR_RETURN(const std::string id, client.Submit(local.job));
    const JobStatus job = Follow(client, id, flags, [&] { return cluster->CheckAlive(); });
    RETURN_IF_ERROR(OutcomeOf(job));
    rounds += job.rounds();
    if (done * 10 / flags.jobs == (done - 1) * 10 / flags.jobs) continue;
    // The members let go of the job a moment after it has ended.
    if (AwaitStop(1)) return absl::CancelledError("interrupted");
    rows.push_back({absl::StrCat(done), absl::StrCat(rounds)});
    for (const std::string& name : daemons) rows.back().push_back(Resources(cluster->daemon(name)));
  }
  std::cout << "Resident memory, threads and open files:\n" << FormatTable(rows);
  return absl::OkStatus();
}

}  // namespace tandem
