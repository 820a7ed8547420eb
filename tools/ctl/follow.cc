#include "tools/ctl/follow.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <iostream>
#include <set>
#include <utility>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/status.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

constexpr double kPollSeconds = 0.2;

// On a terminal, one line drawn over and over. Elsewhere, a line for each evaluation or new wait,
// and at least every 10 s.
class ProgressDisplay {
 public:
  ProgressDisplay() = default;
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() {
    if (terminal_) std::cerr << kEraseLine;
  }

  void Show(const JobStatus& job) {
    if (std::exchange(warning_, job.warning()) != job.warning() && !warning_.empty()) {
      std::cerr << absl::StrCat(terminal_ ? kEraseLine : "", "warning: ", warning_, "\n");
    }
    if (job.state() != JobStatus::QUEUED && job.state() != JobStatus::RUNNING) return;
    // A worker's precision is settled by its first step.
    for (const WorkerStatus& worker : job.workers()) {
      if (worker.steps() > 0 && job.waiting_for().empty() &&
          devices_.insert(worker.device()).second)
        std::cerr << absl::StrCat(terminal_ ? kEraseLine : "", "computing on ", worker.device(),
                                  "\n");
    }
    if (terminal_) {
      winsize size{};
      ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
      std::cerr << kEraseLine + ProgressLine(job, size.ws_col > 0 ? size.ws_col : 80);
      return;
    }
    const std::string news = absl::StrCat(job.waiting_for(), job.metrics().loss());
    if (Now() - shown_at_ < (news == news_ ? 10 : 1)) return;
    news_ = news;
    shown_at_ = Now();
    std::cerr << ProgressLine(job) + "\n";
  }

 private:
  static constexpr const char* kEraseLine = "\r\x1b[K";

  bool terminal_ = isatty(STDERR_FILENO) == 1;
  std::string news_;
  std::string warning_;
  std::set<std::string> devices_;
  double shown_at_ = Now();
};

}  // namespace

absl::StatusOr<ClusterStatus> AwaitStatus(const Client& client, const std::string& job_id,
                                          double patience,
                                          const std::function<absl::Status()>& tend) {
  bool said = false;
  for (const double start = Now();;) {
    if (tend != nullptr) RETURN_IF_ERROR(tend());
    absl::StatusOr<ClusterStatus> cluster = client.Status(job_id);
    if (!absl::IsFailedPrecondition(cluster.status()) || Now() - start >= patience) return cluster;
    if (!std::exchange(said, true)) std::cerr << "waiting for the coordinator to come back\n";
    if (AwaitStop(kPollSeconds)) return absl::CancelledError("");
  }
}

absl::StatusOr<JobStatus> CancelAndFollow(const Client& client, const std::string& job_id,
                                          const Flags& flags) {
  constexpr double kQuickPollSeconds = 0.05;
  const double deadline = Now() + flags.save_seconds.value_or(INFINITY);
  if (flags.save_seconds == 0) return client.CancelUnsaved(job_id);
  ProgressDisplay display;
  ASSIGN_OR_RETURN(JobStatus job, client.Cancel(job_id));
  while (job.state() <= JobStatus::RUNNING) {
    if (AwaitStop(kQuickPollSeconds) || Now() >= deadline) return client.CancelUnsaved(job_id);
    const absl::StatusOr<ClusterStatus> cluster = client.Status(job_id);
    if (cluster.ok()) {
      job = cluster->jobs(0);
      display.Show(job);
    } else if (!client.Ping().ok()) {
      break;
    }
  }
  return job;
}

JobStatus Follow(const Client& client, const std::string& job_id, const Flags& flags,
                 const std::function<absl::Status()>& tend) {
  ProgressDisplay display;
  JobStatus job;
  job.set_id(job_id);
  while (true) {
    const absl::StatusOr<ClusterStatus> cluster = AwaitStatus(client, job_id, flags.patience, tend);
    if (cluster.ok()) {
      job = cluster->jobs(0);
      display.Show(job);
      if (job.state() != JobStatus::QUEUED && job.state() != JobStatus::RUNNING) return job;
    } else if (!absl::IsCancelled(cluster.status())) {
      if (tend != nullptr) CancelAndFollow(client, job_id, flags).IgnoreError();
      job.set_state(JobStatus::FAILED);
      job.set_error(cluster.status().message());
      job.set_bad_input(absl::IsInvalidArgument(cluster.status()));
      return job;
    }
    if (!cluster.ok() || AwaitStop(kPollSeconds)) {
      std::cerr << kStopping;
      job = CancelAndFollow(client, job_id, flags).value_or(job);
      if (job.state() <= JobStatus::RUNNING) job.set_state(JobStatus::CANCELLED);
      return job;
    }
  }
}

absl::Status CheckReportPath(const Path& report) {
  if (report.empty()) return absl::OkStatus();
  if (std::filesystem::is_directory(report)) {
    return Invalid("--report ", report.string(), " is a folder; name a file");
  }
  return AtomicFile::Create(report).status();
}

absl::Status Conclude(const JobStatus& job, const Path& report, bool outcome_to_stdout) {
  if (job.state() != JobStatus::FAILED) (outcome_to_stdout ? std::cout : std::cerr) << Outcome(job);
  if (!report.empty()) RETURN_IF_ERROR(WriteFile(report, Json(job), kPrivateFile));
  return OutcomeOf(job);
}

absl::Status OutcomeOf(const JobStatus& job) {
  if (job.state() == JobStatus::SUCCEEDED) return absl::OkStatus();
  if (job.state() == JobStatus::CANCELLED) return absl::CancelledError("");
  return absl::Status(
      job.bad_input() ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kAborted,
      absl::StrCat("job ", job.id(), " failed: ", job.error()));
}

}  // namespace tandem
