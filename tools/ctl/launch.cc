// `tandem launch`: several copies of a program that brings its own model, and a cluster for them.

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "tools/ctl/client.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/follow.h"
#include "tools/ctl/local_cluster.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

using absl::StrCat;

// For copies whose job is over to end by themselves.
constexpr double kExitSeconds = 5;

class Copies {
 public:
  Copies(const Flags& flags, std::string coordinator, std::string credentials)
      : flags_(flags),
        coordinator_(std::move(coordinator)),
        credentials_(std::move(credentials)),
        copies_(flags.launch.workers) {}

  absl::Status Start() {
    for (int rank = 0; rank < std::ssize(copies_); ++rank) RETURN_IF_ERROR(Start(rank));
    return absl::OkStatus();
  }

  // Starts again those that a signal has killed. Returns whether any is still there.
  absl::StatusOr<bool> Tend() {
    for (int rank = 0; rank < std::ssize(copies_); ++rank) {
      Copy& copy = copies_[rank];
      const std::optional<int> status =
          copy.process == nullptr ? std::nullopt : copy.process->Wait(0);
      if (!status.has_value()) continue;
      copy.process.reset();
      const bool again = *status > 128 && copy.restarts++ < flags_.launch.restarts;
      if (*status == 0) continue;
      const std::string what = StrCat("worker ", rank, " exited with status ", *status);
      std::cerr << StrCat("warning: ", what, again ? "; starting it again\n" : "\n");
      if (again) RETURN_IF_ERROR(Start(rank));
      if (!again) outcome_.Update(absl::AbortedError(what));
    }
    return std::ranges::any_of(copies_, [](const Copy& copy) { return copy.process != nullptr; });
  }

  // As Ctrl-C would have, had they been in the foreground. A copy may take a checkpoint first.
  void Interrupt() const {
    for (const Copy& copy : copies_) {
      if (copy.process != nullptr) copy.process->Signal(SIGINT);
    }
  }

  // Returns early at a stop signal.
  void AwaitExits(double seconds) const {
    const auto runs = [](const Copy& copy) {
      return copy.process != nullptr && !copy.process->Wait(0).has_value();
    };
    for (const double deadline = Now() + seconds;
         std::ranges::any_of(copies_, runs) && Now() < deadline && !AwaitStop(0.05);) {
    }
  }

  // The first exit that was not followed by a restart.
  const absl::Status& outcome() const { return outcome_; }

 private:
  struct Copy {
    std::unique_ptr<Child> process;
    int restarts = 0;
  };

  // RANK and WORLD_SIZE would make some frameworks start DistributedDataParallel too.
  absl::Status Start(int rank) {
    const LaunchFlags& own = flags_.launch;
    std::vector<std::string> command = {"env",
                                        "TANDEM_COORDINATOR=" + coordinator_,
                                        "TANDEM_CREDENTIALS=" + credentials_,
                                        StrCat("TANDEM_RANK=", rank),
                                        StrCat("TANDEM_WORKERS=", own.workers),
                                        StrCat("TANDEM_RESTARTS=", copies_[rank].restarts)};
    if (std::getenv("OMP_NUM_THREADS") == nullptr)
      command.push_back(StrCat("OMP_NUM_THREADS=", ThreadsEach(own.workers)));
    if (!own.gpus.empty())
      command.push_back("CUDA_VISIBLE_DEVICES=" + own.gpus[rank % own.gpus.size()]);
    if (own.command[0].ends_with(".py")) command.push_back(own.python);
    command.insert(command.end(), own.command.begin(), own.command.end());
    ASSIGN_OR_RETURN(copies_[rank].process, Child::Start(command, /*log=*/{}));
    return absl::OkStatus();
  }

  const Flags& flags_;
  std::string coordinator_;
  std::string credentials_;
  std::vector<Copy> copies_;
  absl::Status outcome_;
};

// Whether a job has started to train since `before`.
bool IsTraining(const Client& client, const ClusterStatus& before) {
  const ClusterStatus now = client.Status().value_or(ClusterStatus());
  return std::ranges::any_of(now.jobs(), [&](const JobStatus& job) {
    const auto old = std::ranges::find(before.jobs(), job.id(), &JobStatus::id);
    return job.state() != JobStatus::QUEUED && job.rounds() > 0 &&
           (old == before.jobs().end() || old->state() != job.state());
  });
}

// The job with the latest event. A script of several phases may resume an older job after it has
// finished a newer one.
std::optional<JobStatus> LatestJob(const Client& client, const ClusterStatus& status) {
  if (status.jobs().empty()) return std::nullopt;
  return std::ranges::max(status.jobs(), {}, [&](const JobStatus& job) {
    const JobLog log = client.Logs(job.id()).value_or(JobLog());
    return log.events().empty() ? 0 : log.events().rbegin()->time();
  });
}

// Ends the latest job of a cluster of its own.
std::optional<JobStatus> SaveAndCancel(const Client& client, const Flags& flags) {
  const std::optional<JobStatus> job = LatestJob(client, client.Status().value_or(ClusterStatus()));
  if (!job.has_value()) return std::nullopt;
  return CancelAndFollow(client, job->id(), flags).value_or(JobStatus());
}

void SayHowToResume(const std::optional<JobStatus>& stopped, const Path& dir) {
  if (!stopped.has_value() || stopped->state() == JobStatus::SUCCEEDED) return;
  const JobStatus& job = *stopped;
  std::cerr << "The job has not finished. " << CheckpointText(job);
  if (job.has_checkpoint_round())
    std::cerr << "To resume, run the same command with --dir " << dir.string() << "\n";
}

absl::Status Collect(const Client& client, const Path& dir, const Path& report) {
  ASSIGN_OR_RETURN(const ClusterStatus status, client.Status());
  const std::optional<JobStatus> latest = LatestJob(client, status);
  if (!latest.has_value()) return Invalid("the program made no tandem.Optimizer");
  const JobStatus& job = *latest;
  if (job.state() <= JobStatus::RUNNING)
    return absl::AbortedError(
        "every worker left before the job's end; a script that has finished calls close()");
  if (!job.warning().empty()) std::cerr << "warning: " << job.warning() << "\n";
  RETURN_IF_ERROR(Conclude(job, report, /*outcome_to_stdout=*/false));
  if (job.model_hash().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Path model, client.Export(job.id(), dir));
  std::cerr << "The model is " << model.string() << "\n";
  return absl::OkStatus();
}

}  // namespace

absl::Status LaunchScript(const Flags& flags) {
  const LaunchFlags& own = flags.launch;
  if (own.command.empty() || own.command[0].starts_with('-'))
    return Invalid(own.command.empty()
                       ? "name the script, as in `tandem launch --workers 2 train.py`"
                       : "launch has no flag " + own.command[0]);
  if (own.command[0].ends_with(".py") && !Exists(own.command[0]))
    return absl::NotFoundError("there is no " + own.command[0]);
  const Path dir = flags.dir.empty() ? NewRunFolder(Path(own.command[0]).stem()) : Path(flags.dir);
  if (!flags.dir.empty()) RETURN_IF_ERROR(MakeDirectories(dir));
  RETURN_IF_ERROR(CheckReportPath(flags.report));

  CatchStopSignals();
  std::unique_ptr<LocalCluster> cluster;
  if (own.coordinator.empty()) {
    LocalCluster::Options options{.dir = dir, .servers = own.servers, .workers = 0, .tls = true};
    for (const std::string& root : own.roots)
      options.roots.push_back(root.starts_with("s3://") ? Path(root)
                                                        : std::filesystem::absolute(root));
    ASSIGN_OR_RETURN(cluster, LocalCluster::Start(options));
  }
  const std::string coordinator = cluster != nullptr ? cluster->coordinator() : own.coordinator;
  const Access access =
      cluster != nullptr ? Access{.credentials = cluster->credentials()} : flags.access;
  ASSIGN_OR_RETURN(const Client client, Client::Connect(coordinator, access));
  ASSIGN_OR_RETURN(const ClusterStatus first, client.Status());
  std::cerr << StrCat(own.workers, " worker(s), coordinator ", coordinator,
                      first.page().empty() ? "" : ", page ", first.page(), "\n");
  if (const auto last = cluster != nullptr ? LatestJob(client, first) : std::nullopt;
      last.has_value() && last->state() == JobStatus::SUCCEEDED) {
    std::cerr << StrCat("Starting anew, since job ", last->id(),
                        " has finished. Its model stays in ",
                        (dir / "state/jobs" / last->id()).string(), "\n");
  }
  Copies copies(flags, coordinator, client.access().credentials);
  RETURN_IF_ERROR(copies.Start());
  for (bool alive = true; alive;) {
    if (AwaitStop(0.1)) {
      std::cerr << kStopping;
      // A Python script stays for the checkpoint by itself. Another program may end at the signal.
      const bool python = own.command[0].ends_with(".py");
      if (python) copies.Interrupt();
      const auto stopped = cluster != nullptr ? SaveAndCancel(client, flags) : std::nullopt;
      if (!python) copies.Interrupt();
      copies.AwaitExits(cluster != nullptr ? kExitSeconds : flags.save_seconds.value_or(INFINITY));
      SayHowToResume(stopped, dir);
      return absl::CancelledError("");
    }
    if (cluster != nullptr) RETURN_IF_ERROR(cluster->Revive());
    ASSIGN_OR_RETURN(alive, copies.Tend());
    // A job starts with all its workers, so the others would wait in vain.
    if (alive && !copies.outcome().ok() && !IsTraining(client, first)) {
      copies.AwaitExits(kExitSeconds);
      break;
    }
  }
  absl::Status outcome = copies.outcome();
  if (cluster == nullptr) return outcome;
  outcome.Update(Collect(client, dir, flags.report));
  if (!outcome.ok()) SayHowToResume(SaveAndCancel(client, flags), dir);
  return outcome;
}

}  // namespace tandem
