// The commands that talk to a running cluster: submit, resume, status, logs, cancel and export.

#include <unistd.h>

#include <iostream>
#include <thread>

#include "common/base/clock.h"
#include "common/config/load.h"
#include "common/net/user_credentials.h"
#include "tools/ctl/client.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/enrolment.h"
#include "tools/ctl/follow.h"
#include "tools/ctl/render.h"
#include "tools/ctl/token.h"
#include "tools/ctl/upload.h"

namespace tandem {
namespace {

absl::StatusOr<Client> JoinAndConnect(const Flags& flags) {
  if (flags.credentials.token.empty()) return Client::Connect(flags.coordinator, flags.access);
  ASSIGN_OR_RETURN(const Token token, ParseToken(flags.credentials.token));
  ASSIGN_OR_RETURN(const Path folder, EnrolUser(token, HomeFolder(), flags.access.use_proxy));
  return Client::Connect("", {flags.access.use_proxy, folder});
}

absl::Status WaitIfAsked(const Client& client, const std::string& id, const Flags& flags) {
  if (!flags.wait && flags.report.empty()) return absl::OkStatus();
  return Conclude(Follow(client, id, flags), flags.report, /*outcome_to_stdout=*/false);
}

}  // namespace

absl::Status SubmitJob(const Flags& flags) {
  ASSIGN_OR_RETURN(Job job, LoadConfig<Job>(flags.file, flags.overrides,
                                            flags.upload ? Paths::kResolve : Paths::kKeep));
  RETURN_IF_ERROR(CheckReportPath(flags.report));
  ASSIGN_OR_RETURN(const Client client, JoinAndConnect(flags));
  if (flags.upload) {
    ASSIGN_OR_RETURN(job, UploadInputs(client, job, flags));
  }
  ASSIGN_OR_RETURN(const std::string id, client.Submit(job));
  std::cout << id << '\n' << std::flush;
  if (flags.upload) return WaitIfAsked(client, id, flags);
  if (!flags.wait && flags.report.empty()) NoteFilesLeftHere(flags);
  return SuggestUpload(WaitIfAsked(client, id, flags), flags);
}

absl::Status ResumeJob(const Flags& flags) {
  RETURN_IF_ERROR(CheckReportPath(flags.report));
  ASSIGN_OR_RETURN(const Client client, Client::Connect(flags.coordinator, flags.access));
  ASSIGN_OR_RETURN(const JobLog log, client.Logs(flags.job_id));
  ASSIGN_OR_RETURN(Job job, WithOverrides(log.job(), flags.overrides));
  if (flags.upload) {
    ASSIGN_OR_RETURN(job, UploadOverriddenInputs(client, job, flags));
  }
  RETURN_IF_ERROR(client.Resume(flags.job_id, job));
  ASSIGN_OR_RETURN(const ClusterStatus status, client.Status(flags.job_id));
  std::cerr << ResumptionText(status.jobs(0));
  std::cout << flags.job_id << '\n' << std::flush;
  return WaitIfAsked(client, flags.job_id, flags);
}

absl::Status ShowLogs(const Flags& flags) {
  ASSIGN_OR_RETURN(const Client client, Client::Connect(flags.coordinator, flags.access));
  ASSIGN_OR_RETURN(const JobLog log, client.Logs(flags.job_id));
  for (const JobEvent& event : log.events())
    std::cout << (flags.json ? Json(event, /*one_line=*/true) : EventLine(event));
  return absl::OkStatus();
}

absl::Status ShowStatus(const Flags& flags) {
  ASSIGN_OR_RETURN(const Client client, Client::Connect(flags.coordinator, flags.access));
  const bool one_job = !flags.job_id.empty();
  const bool redraw = flags.watch && !flags.json && isatty(STDOUT_FILENO) == 1;
  // A coordinator that has never answered is more likely a wrong address than a restart.
  for (double patience = 0;; patience = flags.patience) {
    ASSIGN_OR_RETURN(const ClusterStatus status, AwaitStatus(client, flags.job_id, patience));
    std::cout << (redraw ? "\x1b[H\x1b[J" : "")
              << (flags.json ? Json(status, flags.watch) : StatusText(status, one_job))
              << std::flush;
    const bool ended = one_job && status.jobs(0).state() != JobStatus::QUEUED &&
                       status.jobs(0).state() != JobStatus::RUNNING;
    if (!flags.watch) return absl::OkStatus();
    if (ended) return OutcomeOf(status.jobs(0));
    if (!flags.json && !redraw) std::cout << '\n';
    std::this_thread::sleep_for(Seconds(1));
  }
}

absl::Status CancelJob(const Flags& flags) {
  ASSIGN_OR_RETURN(const Client client, Client::Connect(flags.coordinator, flags.access));
  ASSIGN_OR_RETURN(const JobStatus job, CancelAndFollow(client, flags.job_id, flags));
  if (job.state() <= JobStatus::RUNNING) {
    return absl::FailedPreconditionError(
        absl::StrCat("the coordinator has gone away; its successor will cancel job ", job.id()));
  }
  std::cout << job.id() << (job.state() == JobStatus::CANCELLED ? " is " : " had already ended: ")
            << JobStatus::State_Name(job.state()) << "\n";
  if (job.state() == JobStatus::CANCELLED && job.rounds() > 0) std::cerr << CheckpointText(job);
  return absl::OkStatus();
}

absl::Status ExportModel(const Flags& flags) {
  ASSIGN_OR_RETURN(const Client client, Client::Connect(flags.coordinator, flags.access));
  ASSIGN_OR_RETURN(const ClusterStatus status, client.Status(flags.job_id));
  const JobStatus& job = status.jobs(0);
  if (job.state() == JobStatus::RUNNING && !job.waiting_for().empty()) {
    std::cerr << "waiting for " << job.waiting_for() << "\n";
  }
  ASSIGN_OR_RETURN(const Path model, client.Export(flags.job_id, flags.dir, flags.base));
  if (job.state() != JobStatus::RUNNING && job.state() != JobStatus::SUCCEEDED) {
    std::cerr
        << "warning: the job did not finish; this is the model of its last checkpoint or export\n";
  }
  std::cout << model.string() << "\n";
  return absl::OkStatus();
}

}  // namespace tandem
