#include "server/coordinator/guests/guest_jobs.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "google/protobuf/util/message_differencer.h"

namespace tandem {
namespace {

// The first setting that all of a job's guests must share and these do not; empty if there is none.
std::string DifferingSetting(Job a, Job b) {
  // A job whose table was full goes on with more room. An export's files may name a worker's paths.
  for (Job* each : {&a, &b}) {
    each->mutable_model()->mutable_guest()->clear_export_();
    each->mutable_table()->clear_memory_mb();
    each->mutable_table()->clear_when_full();
  }
  for (const char* name : {"model", "sync", "push", "pull", "plan", "table", "optimizer"}) {
    const google::protobuf::FieldDescriptor* field = Job::descriptor()->FindFieldByName(name);
    if (!google::protobuf::util::MessageDifferencer::Equals(
            Job::GetReflection()->GetMessage(a, field), Job::GetReflection()->GetMessage(b, field)))
      return name;
  }
  return "";
}

void AddNewsOfJob(const JobRun& run, const MemberKey& guest, uint64_t incarnation, Orders& orders) {
  const JobStatus& status = run.record().status();
  const auto ban = run.exclusions().bans.find(guest);
  if (HasEnded(status)) {
    Dismissal& dismissal = *orders.mutable_dismissal();
    dismissal.set_bad_input(status.bad_input());
    if (status.state() == JobStatus::CANCELLED)
      dismissal.set_reason(absl::StrCat("job ", run.id(), " was cancelled"));
    if (status.state() == JobStatus::FAILED)
      dismissal.set_reason(absl::StrCat("job ", run.id(), " failed: ", status.error()));
  } else if (ban != run.exclusions().bans.end() && ban->second.incarnation == incarnation &&
             std::isinf(ban->second.until)) {
    orders.mutable_dismissal()->set_reason(ban->second.reason);
    orders.mutable_dismissal()->set_bad_input(ban->second.bad_input);
  } else if (run.queued()) {
    orders.set_waiting_for(status.waiting_for());
  } else {
    orders.set_waiting_for(run.Needs(guest) ? run.WaitingFor()
                                            : "a place in the job; see max_workers");
  }
}

}  // namespace

absl::StatusOr<JoinAction> DecideJoin(JobRun& run, const JoinRequest& request, bool attended) {
  const JobStatus& status = run.record().status();
  const bool left_waiting = run.queued() && !request.restarted() && !attended;
  const bool changed = run.job().SerializeAsString() != request.job().SerializeAsString();
  const bool has_steps = status.has_checkpoint_round() && status.examples() > 0;
  if (left_waiting && !has_steps && (run.record().has_trained() || changed)) run.Cancel();
  const bool resumes =
      has_steps && !request.restarted() &&
      (HasEnded(status) ? status.state() != JobStatus::SUCCEEDED : left_waiting && changed);
  if (!HasEnded(status) || resumes) {
    if (const std::string setting = DifferingSetting(run.job(), request.job()); !setting.empty()) {
      return Invalid("job ", run.id(), " has this name and another `", setting,
                     "`; give all workers the same settings, or use another name",
                     resumes ? "" : ", or cancel that job");
    }
    return resumes ? JoinAction::kResume : JoinAction::kEnter;
  }
  if (!request.restarted()) return JoinAction::kStartNew;
  if (status.state() == JobStatus::SUCCEEDED) return absl::OutOfRangeError("the job has finished");
  return Invalid("job ", run.id(), " is ", JobStatus::State_Name(status.state()),
                 status.error().empty() ? "" : ": ", status.error());
}

absl::Status AddGuestNews(
    const MemberReport& report,
    absl::FunctionRef<absl::StatusOr<std::shared_ptr<JobRun>>(const std::string&)> find,
    Orders& orders) {
  const MemberStatus& member = report.member();
  if (!member.has_guest()) return absl::OkStatus();
  const absl::StatusOr<std::shared_ptr<JobRun>> run = find(member.guest().job_id());
  if (run.ok()) AddNewsOfJob(**run, {member.role(), member.name()}, report.incarnation(), orders);
  if (!absl::IsNotFound(run.status())) return run.status();
  orders.mutable_dismissal()->set_reason("the coordinator no longer knows this worker's job");
  return absl::OkStatus();
}

}  // namespace tandem
