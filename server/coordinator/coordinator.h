// The coordinator role: a Scheduler with a store, a clock and a lock around it. Updates never pass
// through here. Thread-safe.
//
// coordinator.cc has the jobs and the members, coordinator_inquiries.cc traces and probes, and
// coordinator_files.cc the models and checkpoints, for which the lock is let go while the store
// works.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/queue.h"
#include "common/base/roots.h"
#include "proto/control.pb.h"
#include "server/coordinator/cluster/scheduler.h"
#include "server/coordinator/storage/checkpoint_store.h"
#include "server/coordinator/storage/job_store.h"
#include "server/coordinator/storage/leadership.h"
#include "server/coordinator/storage/model_assembly.h"

namespace tandem {

class JobCoordinator {
 public:
  // Returns once it leads; see Leadership.
  static absl::StatusOr<std::unique_ptr<JobCoordinator>> Start(const ServerConfig& config);
  JobCoordinator(const JobCoordinator&) = delete;
  JobCoordinator& operator=(const JobCoordinator&) = delete;
  ~JobCoordinator();

  // For the status.
  void SetPage(std::string address);
  bool replaced() const { return leadership_->replaced(); }
  // As for the Scheduler.
  std::optional<std::string> Stop();

  // Returns the job's id once the job is in the store.
  absl::StatusOr<std::string> Submit(const Job& job);
  absl::StatusOr<std::string> Join(const JoinRequest& request);
  absl::StatusOr<ClusterStatus> Status(const std::string& job_id);
  absl::StatusOr<JobStatus> Cancel(const CancelRequest& request, absl::FunctionRef<bool()> gone);
  absl::StatusOr<JobStatus> Resume(const ResumeRequest& request);
  absl::StatusOr<JobLog> Logs(const std::string& job_id);
  absl::StatusOr<JobTrace> Trace(const std::string& job_id, absl::FunctionRef<bool()> gone);
  absl::StatusOr<ProbeResult> Probe(const ProbeRequest& request, absl::FunctionRef<bool()> gone);
  // Reads the file of the job's latest model. For a running job it waits for a fresh one, unless
  // the caller has `gone`.
  absl::Status Export(const std::string& job_id, absl::FunctionRef<bool()> gone, Store::Take take);

  absl::StatusOr<Orders> Heartbeat(const MemberReport& report);
  absl::Status StorePiece(const ModelPiece& piece);
  absl::Status StoreCheckpoint(const CheckpointPiece& piece, absl::FunctionRef<bool()> gone);
  absl::StatusOr<FilePiece> ReadCheckpoint(const ReadCheckpointRequest& request);

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Upload {
    uint64_t request = 0;
    std::shared_ptr<ModelAssembly> assembly;
  };

  struct Inquiry {
    ProbeOrder order;
    std::optional<ProbeResult> result;
  };

  JobCoordinator(std::unique_ptr<JobStore> store, std::unique_ptr<Leadership> leadership,
                 const ServerConfig& config);
  absl::StatusOr<std::string> Enqueue(const Job& job, int64_t parameters);

  absl::Status TryStore(const std::string& job_id, const Job& job) const;
  void TickLoop();

  // Call these with the lock held.
  absl::StatusOr<JobRun*> Find(const std::string& job_id);
  absl::StatusOr<CheckpointStore> CheckpointsOf(const JobRun& run) const;
  void OnChange(const JobRun& run, bool durable);
  void Save(const JobRun& run);
  void DropUpload(const std::string& job_id);
  void StartSearch(JobRun& run);
  void Complete(JobRun& run, CheckpointStore store, uint64_t number, Manifest manifest);
  void Prune(const JobRun& run, bool finished_too);

  const std::unique_ptr<JobStore> store_;
  const std::unique_ptr<Leadership> leadership_;
  const Roots roots_;
  const int most_jobs_;
  // Held through a Join, so that guests who come together find one job.
  std::mutex joining_;

  std::mutex mutex_;
  // Signalled when the view changes, and at the end.
  std::condition_variable changed_;
  bool stopping_ = false;
  Scheduler scheduler_;
  // By job: models on their way, why a record is not in the store, the last event
  // logged, and whether the store is being searched.
  std::map<std::string, Upload> uploads_;
  std::map<std::string, std::string> unsaved_;
  std::map<std::string, JobEvent> logged_;
  std::set<std::string> searching_;
  std::map<MemberKey, Inquiry> probes_;
  uint64_t last_probe_;
  std::string page_;

  // Slow work on the store, which the clerk does in order.
  Queue<std::function<void()>> chores_;
  std::thread clerk_;
  std::thread ticker_;
};

}  // namespace tandem
