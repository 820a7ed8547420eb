#include "tools/ctl/follow.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <iostream>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/status.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

constexpr double kPollSeconds = 0.2;
constexpr double kPatienceSeconds = 15;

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
  double shown_at_ = Now();
};

}  // namespace

JobStatus Follow(const Client& client, const std::string& job_id,
                 const std::function<absl::Status()>& check_daemons) {
  ProgressDisplay display;
  JobStatus job;
  job.set_id(job_id);
  for (double heard = Now();;) {
    const absl::StatusOr<ClusterStatus> cluster = client.Status(job_id);
    absl::Status trouble;
    if (cluster.ok()) {
      heard = Now();
      job = cluster->jobs(0);
      if (job.state() != JobStatus::QUEUED && job.state() != JobStatus::RUNNING) return job;
      display.Show(job);
    } else if (Now() - heard > kPatienceSeconds) {
      trouble = cluster.status();
    }
    if (check_daemons != nullptr && (!cluster.ok() || job.state() == JobStatus::QUEUED)) {
      trouble.Update(check_daemons());
      if (!trouble.ok()) client.Cancel(job_id).IgnoreError();
    }
    if (!trouble.ok()) {
      job.set_state(JobStatus::FAILED);
      job.set_error(trouble.message());
      job.set_bad_input(absl::IsInvalidArgument(trouble));
      return job;
    }
    if (AwaitStop(kPollSeconds)) {
      job.set_state(JobStatus::CANCELLED);
      return client.Cancel(job_id).value_or(job);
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
  if (!report.empty()) RETURN_IF_ERROR(WriteFile(report, Json(job)));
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
