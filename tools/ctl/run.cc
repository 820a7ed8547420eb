// `tandem run`: a cluster on this machine, for the length of one job.

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <optional>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/checkpoint/checkpoint.h"
#include "google/protobuf/util/message_differencer.h"
#include "tools/ctl/client.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/follow.h"
#include "tools/ctl/job_changes.h"
#include "tools/ctl/job_roots.h"
#include "tools/ctl/local_job.h"
#include "tools/ctl/render.h"
#include "worker/data/clicks.h"

namespace tandem {
namespace {

// The folder's last job, if this run is to go on from its checkpoint.
absl::StatusOr<std::optional<JobStatus>> JobToResume(const Client& client, const Job& job,
                                                     bool accept_changes) {
  ASSIGN_OR_RETURN(const ClusterStatus status, client.Status());
  if (status.jobs().empty()) return std::nullopt;
  // A run that was killed has left its job open, with the settings of that time.
  ASSIGN_OR_RETURN(JobStatus last, client.CancelUnsaved(status.jobs().rbegin()->id()));
  ASSIGN_OR_RETURN(const JobLog log, client.Logs(last.id()));
  const auto anew = [&](const char* why) {
    std::cerr << absl::StrCat("Starting anew: job ", last.id(), " in this folder ", why, ".\n");
    return std::nullopt;
  };
  if (!last.has_checkpoint_round()) return anew("has no checkpoint");
  if (accept_changes) return last;
  if (last.state() == JobStatus::SUCCEEDED) {
    if (Continues(log.job(), job)) return last;
    return anew("has finished, and this one does not just go on from it");
  }
  // The coordinator says more of another model, which no flag can accept.
  const std::vector<std::string> changes = ChangesToTraining(log.job(), job);
  if (changes.empty() || !CheckSameModel(log.job().model(), job.model()).ok()) return last;
  return Invalid(
      "job ", last.id(), " in this folder is unfinished, and its settings have changed (",
      absl::StrJoin(changes, "; "),
      "); add --accept-changes to go on with the new ones, or give another --dir to start anew");
}

// The file that marks a run whose job has succeeded and whose model is not yet in its folder.
Path ExportMarker(const Path& dir) { return dir / "state" / "export-due"; }

// The folder's last job, if it has these settings and only its export is left to do.
absl::StatusOr<std::optional<JobStatus>> JobToExport(const Client& client, const Job& job,
                                                     const Path& dir) {
  ASSIGN_OR_RETURN(const ClusterStatus status, client.Status());
  if (status.jobs().empty()) return std::nullopt;
  const JobStatus& last = *status.jobs().rbegin();
  if (ReadFile(ExportMarker(dir)).value_or("") != last.id()) return std::nullopt;
  ASSIGN_OR_RETURN(const JobLog log, client.Logs(last.id()));
  if (!google::protobuf::util::MessageDifferencer::Equivalent(log.job(), job)) return std::nullopt;
  std::cerr << absl::StrCat("Job ", last.id(), " in this folder has finished; exporting it.\n");
  ASSIGN_OR_RETURN(const ClusterStatus whole, client.Status(last.id()));
  return whole.jobs(0);
}

absl::StatusOr<JobStatus> Train(const Flags& flags, const Job& job, const Client& client,
                                LocalCluster& cluster, const Path& dir, const std::string& where) {
  ASSIGN_OR_RETURN(const std::optional<JobStatus> finished, JobToExport(client, job, dir));
  if (finished.has_value()) return *finished;
  const auto follow = [&](const std::string& id) {
    std::cerr << absl::StrCat("Job ", id, ": ", where);
    return Follow(client, id, flags, [&] { return cluster.Revive(); });
  };
  ASSIGN_OR_RETURN(const std::optional<JobStatus> last,
                   JobToResume(client, job, flags.accept_changes));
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

// What follows the counts of the examples.
std::string Describe(const JobData& data) {
  const DataShape& shape = data.shape;
  if (shape.input == DataShape::Input::kTokens) {
    return absl::StrCat(data.schema.tokens() == Schema::TOKENIZER ? ", each packed with" : ", of",
                        " ", shape.features, " tokens; a vocabulary of ", shape.classes);
  }
  return absl::StrCat(
      shape.features > 0 ? absl::StrCat(", of ", shape.features, " inputs; ") : "; ",
      shape.classes > 0 ? absl::StrCat(shape.classes, " classes") : "regression");
}

std::string DescribeTest(const JobData& data) {
  if (data.ranking_test != nullptr)
    return absl::StrCat(data.ranking_test->users.size(), " users to test");
  return absl::StrCat(data.test->size(), " to test", Describe(data));
}

}  // namespace

absl::Status RunJobHere(const Flags& flags) {
  ASSIGN_OR_RETURN(LocalJob local, LocalJob::Load(flags));
  const std::string data = absl::StrCat(
      "Data", local.job.data().partitioned() ? " of the first worker: " : ": ",
      local.data.train->size(), " examples to train on and ", DescribeTest(local.data), "\n");
  local.data = {};
  local.cluster.tls = true;
  local.cluster.roots = RootsFor(local.job);
  const Path dir = local.cluster.dir =
      flags.dir.empty() ? NewRunFolder(local.job.name()) : Path(flags.dir);
  // The report may be meant for the run's own folder.
  if (!flags.dir.empty()) RETURN_IF_ERROR(MakeDirectories(dir));
  RETURN_IF_ERROR(CheckReportPath(flags.report));

  CatchStopSignals();
  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(local.cluster));
  ASSIGN_OR_RETURN(const Client client, Client::Connect(cluster->coordinator(),
                                                        {.credentials = cluster->credentials()}));
  std::cerr << data;
  if (const std::string page = client.Status().value_or(ClusterStatus()).page(); !page.empty())
    std::cerr << "Watch it at " << page << "\n";
  ASSIGN_OR_RETURN(
      const JobStatus job,
      Train(flags, local.job, client, *cluster, dir,
            absl::StrCat(local.cluster.workers, " worker(s)",
                         local.cluster.workers_listen
                             ? ""
                             : absl::StrCat(" and ", local.cluster.servers, " shard(s)"),
                         ", coordinator ", cluster->coordinator(), ", logs in ",
                         (dir / "logs").string(), "\n")));

  // The model is in place before the report says that the job has succeeded.
  Path model;
  if (job.state() == JobStatus::SUCCEEDED) {
    RETURN_IF_ERROR(WriteFile(ExportMarker(dir), job.id()));
    ASSIGN_OR_RETURN(model, client.Export(job.id(), dir));
    std::remove(ExportMarker(dir).c_str());
  }
  if (job.state() == JobStatus::CANCELLED && job.has_checkpoint_round()) {
    std::cerr << "To resume, run the same command with --dir " << dir.string() << "\n";
  }
  RETURN_IF_ERROR(Conclude(job, flags.report, /*outcome_to_stdout=*/true));
  std::cout << "The model is " << model.string() << "\n";
  return absl::OkStatus();
}

}  // namespace tandem
