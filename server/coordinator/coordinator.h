// The coordinator role: a Scheduler with a store, a clock and a lock around it. Updates never pass
// through here. Thread-safe.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "proto/control.pb.h"
#include "server/coordinator/job_store.h"
#include "server/coordinator/model_assembly.h"
#include "server/coordinator/scheduler.h"

namespace tandem {

class JobCoordinator {
 public:
  static absl::StatusOr<std::unique_ptr<JobCoordinator>> Start(const Path& state_dir,
                                                               double member_timeout_seconds);
  JobCoordinator(const JobCoordinator&) = delete;
  JobCoordinator& operator=(const JobCoordinator&) = delete;
  ~JobCoordinator();

  // Returns the job's id once the job is on disk.
  absl::StatusOr<std::string> Submit(const Job& job);
  absl::StatusOr<ClusterStatus> Status(const std::string& job_id);
  absl::StatusOr<JobStatus> Cancel(const std::string& job_id);
  // The file of the job's latest model. For a running job it waits for a fresh one, unless the
  // caller has `gone`.
  absl::StatusOr<Path> LatestModel(const std::string& job_id, absl::FunctionRef<bool()> gone);

  absl::StatusOr<Orders> Heartbeat(const MemberReport& report);
  absl::Status StorePiece(const ModelPiece& piece);

 private:
  struct Upload {
    uint64_t request = 0;
    std::shared_ptr<ModelAssembly> assembly;
  };

  JobCoordinator(std::unique_ptr<JobStore> store, double member_timeout_seconds);
  void OnChange(const JobRecord& record);
  void TickLoop();

  std::mutex mutex_;
  // Signalled when the view changes, and at the end.
  std::condition_variable changed_;
  bool stopping_ = false;
  std::unique_ptr<JobStore> store_;
  Scheduler scheduler_;
  // By job.
  std::map<std::string, Upload> uploads_;
  std::thread ticker_;
};

}  // namespace tandem
