// `tandem run`: a cluster on this machine, for the length of one job.

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "tools/ctl/client.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/follow.h"
#include "tools/ctl/local_job.h"

namespace tandem {
namespace {

Path NewRunFolder(const Job& job) {
  std::string name = job.name().substr(0, 64);
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; }, '-');
  const std::string stem = absl::StrCat(
      "tandem-runs/", name, absl::FormatTime("-%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone()));
  return Exists(stem) ? absl::StrCat(stem, "-", getpid()) : stem;
}

}  // namespace

absl::Status RunJobHere(const Flags& flags) {
  ASSIGN_OR_RETURN(LocalJob local, LocalJob::Load(flags));
  const DataShape shape = local.data.shape;
  const std::string data = absl::StrCat(
      "Data", local.job.data().partitioned() ? " of the first worker: " : ": ",
      local.data.train->size(), " examples to train on and ", local.data.test->size(),
      " to test, of ", shape.features, " inputs; ",
      shape.classes > 0 ? absl::StrCat(shape.classes, " classes") : "regression", "\n");
  local.data = {};
  const Path dir = local.cluster.dir =
      flags.dir.empty() ? NewRunFolder(local.job) : Path(flags.dir);
  // The report may be meant for the run's own folder.
  if (!flags.dir.empty()) RETURN_IF_ERROR(MakeDirectories(dir));
  RETURN_IF_ERROR(CheckReportPath(flags.report));

  CatchStopSignals();
  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(local.cluster));
  ASSIGN_OR_RETURN(const Client client, Client::Connect(cluster->coordinator()));
  ASSIGN_OR_RETURN(const std::string id, client.Submit(local.job));
  std::cerr << absl::StrCat(data, "Job ", id, ": ", local.cluster.workers, " worker(s) and ",
                            local.cluster.servers, " shard(s), coordinator ",
                            cluster->coordinator(), ", logs in ", (dir / "logs").string(), "\n");
  const JobStatus job = Follow(client, id, [&] { return cluster->CheckAlive(); });

  // The model is in place before the report says that the job has succeeded.
  Path model;
  if (job.state() == JobStatus::SUCCEEDED) {
    ASSIGN_OR_RETURN(model, client.Export(id, dir));
  }
  RETURN_IF_ERROR(Conclude(job, flags.report, /*outcome_to_stdout=*/true));
  std::cout << "The model is " << model.string() << "\n";
  return absl::OkStatus();
}

}  // namespace tandem
