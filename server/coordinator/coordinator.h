// The coordinator role: it takes users' requests about jobs and members' heartbeats, and gives the
// Scheduler its time. Updates never pass through here. Thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/roots.h"
#include "proto/control.pb.h"
#include "server/coordinator/cluster_state.h"
#include "server/coordinator/diagnostics.h"
#include "server/coordinator/job_files.h"

namespace tandem {

class JobCoordinator {
 public:
  // Returns once it leads the cluster of `store`; see Leadership.
  static absl::StatusOr<std::unique_ptr<JobCoordinator>> Start(const ServerConfig& config,
                                                               std::shared_ptr<Store> store);
  JobCoordinator(const JobCoordinator&) = delete;
  JobCoordinator& operator=(const JobCoordinator&) = delete;
  ~JobCoordinator();

  JobFiles& files() { return files_; }
  Diagnostics& diagnostics() { return diagnostics_; }

  // For the status.
  void SetPage(std::string address);
  bool replaced() const { return state_.leadership().replaced(); }
  // As for the Scheduler, and then it waits for the records that are being written.
  std::optional<std::string> Stop();

  // Returns the job's id once the job is in the store.
  absl::StatusOr<std::string> Submit(const Job& job);
  absl::StatusOr<std::string> Join(const JoinRequest& request);
  absl::StatusOr<ClusterStatus> Status(const std::string& job_id);
  absl::StatusOr<JobStatus> Cancel(const CancelRequest& request, absl::FunctionRef<bool()> gone);
  absl::StatusOr<JobStatus> Resume(const ResumeRequest& request);
  absl::StatusOr<JobLog> Logs(const std::string& job_id);
  absl::StatusOr<Orders> Heartbeat(const MemberReport& report);

 private:
  using Lock = ClusterState::Lock;

  JobCoordinator(std::unique_ptr<JobStore> store, std::unique_ptr<Leadership> leadership,
                 const ServerConfig& config);
  void TickLoop();
  absl::StatusOr<std::string> Enqueue(const Job& job, int64_t parameters);
  absl::Status TryStore(const std::string& job_id, const Job& job) const;
  absl::Status StoreNewJob(const JobRecord& record) const;
  bool WithholdsNews(const MemberKey& member, bool stored);

  // Call these with the lock held.
  absl::Status CheckRoomInQueue();
  // Releases the lock, and returns the job's present status once that is stored.
  JobStatus StatusOnceStored(Lock& lock, const JobRun& run);

  const Roots roots_;
  const int most_jobs_;
  // Held through a Join, so that guests who come together find one job.
  std::mutex joining_;

  ClusterState state_;
  JobFiles files_;
  Diagnostics diagnostics_;

  // Under the state's lock.
  bool stopping_ = false;
  int submissions_being_stored_ = 0;
  std::string page_;
  std::map<MemberKey, double> withheld_since_;

  std::thread ticker_;
};

}  // namespace tandem
