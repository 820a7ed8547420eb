// `tandem run`: a cluster on this machine, for the length of one job.

#include <algorithm>
#include <iostream>
#include <optional>

#include "common/base/status.h"
#include "tools/ctl/client.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/follow.h"
#include "tools/ctl/local_job.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

// Whether `job` is the finished job `earlier` again, or that job made longer, on any machines.
bool Continues(Job earlier, Job job) {
  // Nothing would show that these files have changed.
  if (job.data().partitioned() || !job.init().empty()) return false;
  if (earlier.SerializeAsString() == job.SerializeAsString()) return true;
  const bool longer =
      (job.stop().steps() > earlier.stop().steps() && earlier.stop().has_steps()) ||
      (job.stop().epochs() > earlier.stop().epochs() && earlier.stop().has_epochs()) ||
      (job.stop().seconds() > earlier.stop().seconds() && earlier.stop().has_seconds());
  for (Job* each : {&earlier, &job}) {
    each->clear_name();
    each->clear_stop();
    each->clear_eval();
    each->clear_checkpoint();
    each->clear_plan();
    each->clear_precision();
    each->clear_workers();
    each->clear_min_workers();
    each->clear_max_workers();
  }
  return longer && earlier.SerializeAsString() == job.SerializeAsString();
}

// The folder's last job, if this run is to go on from its checkpoint.
absl::StatusOr<std::optional<JobStatus>> JobToResume(const Client& client, const Job& job) {
  ASSIGN_OR_RETURN(const ClusterStatus status, client.Status());
  if (status.jobs().empty()) return std::nullopt;
  // A run that was killed has left its job open, with the settings of that time.
  ASSIGN_OR_RETURN(JobStatus last, client.Cancel(status.jobs().rbegin()->id()));
  ASSIGN_OR_RETURN(const JobLog log, client.Logs(last.id()));
  const auto anew = [&](const char* why) {
    std::cerr << absl::StrCat("Starting anew: job ", last.id(), " in this folder ", why, ".\n");
    return std::nullopt;
  };
  if (!last.has_checkpoint_round()) return anew("has no checkpoint");
  if (last.state() == JobStatus::SUCCEEDED && !Continues(log.job(), job))
    return anew("has finished, and this one does not just go on from it");
  return last;
}

absl::StatusOr<JobStatus> Train(const Flags& flags, const Job& job, const Client& client,
                                LocalCluster& cluster, const std::string& where) {
  const auto follow = [&](const std::string& id) {
    std::cerr << absl::StrCat("Job ", id, ": ", where);
    return Follow(client, id, flags, [&] { return cluster.Revive(); });
  };
  ASSIGN_OR_RETURN(const std::optional<JobStatus> last, JobToResume(client, job));
  if (last.has_value()) {
    if (const absl::Status resumed = client.Resume(last->id(), job); !resumed.ok()) {
      return absl::Status(resumed.code(),
                          absl::StrCat(resumed.message(), "; give another --dir to start anew"));
    }
    std::cerr << ResumptionText(*last);
    JobStatus outcome = follow(last->id());
    // A finished job has nothing to lose, so changed data makes a new one.
    if (last->state() != JobStatus::SUCCEEDED || !outcome.bad_input()) return outcome;
    std::cerr << "Starting anew: " << outcome.error() << "\n";
  }
  ASSIGN_OR_RETURN(const std::string id, client.Submit(job));
  return follow(id);
}

}  // namespace

absl::Status RunJobHere(const Flags& flags) {
  ASSIGN_OR_RETURN(LocalJob local, LocalJob::Load(flags));
  const DataShape shape = local.data.shape;
  const std::string data = absl::StrCat(
      "Data", local.job.data().partitioned() ? " of the first worker: " : ": ",
      local.data.train->size(), " examples to train on and ", local.data.test->size(), " to test",
      shape.features > 0 ? absl::StrCat(", of ", shape.features, " inputs; ") : "; ",
      shape.classes > 0 ? absl::StrCat(shape.classes, " classes") : "regression", "\n");
  local.data = {};
  if (!local.job.checkpoint().has_at_end()) local.job.mutable_checkpoint()->set_at_end(true);
  const Path dir = local.cluster.dir =
      flags.dir.empty() ? NewRunFolder(local.job.name()) : Path(flags.dir);
  // The report may be meant for the run's own folder.
  if (!flags.dir.empty()) RETURN_IF_ERROR(MakeDirectories(dir));
  RETURN_IF_ERROR(CheckReportPath(flags.report));

  CatchStopSignals();
  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(local.cluster));
  ASSIGN_OR_RETURN(const Client client, Client::Connect(cluster->coordinator()));
  std::cerr << data;
  if (const std::string page = client.Status().value_or(ClusterStatus()).page(); !page.empty())
    std::cerr << "Watch it at " << page << "\n";
  ASSIGN_OR_RETURN(
      const JobStatus job,
      Train(flags, local.job, client, *cluster,
            absl::StrCat(local.cluster.workers, " worker(s)",
                         local.cluster.workers_listen
                             ? ""
                             : absl::StrCat(" and ", local.cluster.servers, " shard(s)"),
                         ", coordinator ", cluster->coordinator(), ", logs in ",
                         (dir / "logs").string(), "\n")));

  // The model is in place before the report says that the job has succeeded.
  Path model;
  if (job.state() == JobStatus::SUCCEEDED) {
    ASSIGN_OR_RETURN(model, client.Export(job.id(), dir));
  }
  if (job.state() == JobStatus::CANCELLED && job.has_checkpoint_round()) {
    std::cerr << "To resume, run the same command with --dir " << dir.string() << "\n";
  }
  RETURN_IF_ERROR(Conclude(job, flags.report, /*outcome_to_stdout=*/true));
  std::cout << "The model is " << model.string() << "\n";
  return absl::OkStatus();
}

}  // namespace tandem
