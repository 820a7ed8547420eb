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
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/roots.h"
#include "proto/control.pb.h"
#include "server/coordinator/authorizer.h"
#include "server/coordinator/cluster_state.h"
#include "server/coordinator/diagnostics.h"
#include "server/coordinator/job_files.h"
#include "server/coordinator/job_uploads.h"
#include "server/coordinator/registration_authority.h"

namespace tandem {

class JobCoordinator {
 public:
  // Returns once it leads the cluster of the config's store, or of `store` if that is given; see
  // Leadership. `guard` must outlive it.
  static absl::StatusOr<std::unique_ptr<JobCoordinator>> Start(
      const ServerConfig& config, Guard* guard, std::shared_ptr<Store> store = nullptr);
  JobCoordinator(const JobCoordinator&) = delete;
  JobCoordinator& operator=(const JobCoordinator&) = delete;
  ~JobCoordinator();

  JobFiles& files() { return files_; }
  JobUploads& uploads() { return uploads_; }
  Diagnostics& diagnostics() { return diagnostics_; }
  RegistrationAuthority& registration() { return *registration_; }
  Guard& guard() { return *guard_; }

  // Checks the `job` part of an RPC's rule. Its handler calls this first, unless it passes the
  // caller on to one of the functions below.
  absl::Status Authorize(const Caller& caller, AccessRule::Relation relation,
                         const std::string& job_id) const {
    return authorizer_.Check(caller, relation, job_id);
  }
  // Those of a shard that is up on this machine, and none for any other name.
  std::vector<std::string> AddressesOfLocalShard(const std::string& name);

  // For the status.
  void SetPage(std::string address);
  bool replaced() const { return state_.leadership().replaced(); }
  // As for the Scheduler, and then it waits for the records that are being written.
  std::optional<std::string> Stop();

  // Returns the job's id once the job is in the store.
  absl::StatusOr<std::string> Submit(const Caller& caller, const Job& job);
  absl::StatusOr<std::string> Join(const Caller& caller, const JoinRequest& request);
  absl::StatusOr<ClusterStatus> Status(const std::string& job_id);
  absl::StatusOr<JobStatus> Cancel(const CancelRequest& request, absl::FunctionRef<bool()> gone);
  absl::StatusOr<JobStatus> Resume(const Caller& caller, const ResumeRequest& request);
  // After a change, the warning in the answer is about the names that were added.
  absl::StatusOr<JobStatus> Share(const Caller& caller, const ShareRequest& request);
  absl::StatusOr<JobLog> Logs(const std::string& job_id);
  absl::StatusOr<Orders> Heartbeat(const Caller& caller, MemberReport report);

 private:
  using Lock = ClusterState::Lock;

  JobCoordinator(std::unique_ptr<JobStore> store, std::shared_ptr<Store> uploads,
                 std::unique_ptr<Leadership> leadership, const ServerConfig& config, Guard* guard);
  void TickLoop();
  absl::StatusOr<std::string> Enqueue(const Caller& owner, const Job& job, int64_t parameters);
  absl::Status TryStore(const std::string& job_id, const Job& job) const;
  absl::Status StoreNewJob(const JobRecord& record) const;
  bool WithholdsNews(const MemberKey& member, bool stored);

  // Call these with the lock held.
  absl::Status CheckRoomInQueue();
  void AddLocalShards(Orders& orders);
  // Releases the lock, and returns the job's present status once that is stored.
  JobStatus StatusOnceStored(Lock& lock, const JobRun& run);

  const Roots roots_;
  const int most_jobs_;
  const double member_timeout_;
  Guard* const guard_;
  // Held through a Join, so that guests who come together find one job.
  std::mutex joining_;

  ClusterState state_;
  JobFiles files_;
  JobUploads uploads_;
  Diagnostics diagnostics_;
  const Authorizer authorizer_;
  std::unique_ptr<RegistrationAuthority> registration_;

  // Under the state's lock.
  bool stopping_ = false;
  int submissions_being_stored_ = 0;
  std::string page_;
  std::map<MemberKey, double> withheld_since_;

  std::thread ticker_;
};

}  // namespace tandem
