// The coordinator's state machine for one job: members' reports in, their assignments out. It does
// no I/O. Not thread-safe.
//
//   queued -> workers read -> workers build -> shards prepare -> training -> storing -> succeeded
//
// and from any of these to failed or cancelled.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/control.pb.h"
#include "proto/record.pb.h"

namespace tandem {

inline bool HasEnded(const JobStatus& status) {
  return status.state() != JobStatus::QUEUED && status.state() != JobStatus::RUNNING;
}

class JobRun {
 public:
  // Called whenever the record or an assignment has changed.
  using OnChange = std::function<void(const JobRun&)>;

  JobRun(JobRecord record, OnChange on_change);

  const JobRecord& record() const { return record_; }
  const Job& job() const { return record_.job(); }
  bool queued() const { return record_.status().state() == JobStatus::QUEUED; }
  bool running() const { return record_.status().state() == JobStatus::RUNNING; }
  const Plan& plan() const { return plan_; }
  const Schema& schema() const { return schema_; }
  // The record's status, with the members' latest reports in it.
  JobStatus Status() const;

  void SetWaitingFor(const std::string& what) { record_.mutable_status()->set_waiting_for(what); }
  // `members` names the workers and owners.
  void Start(Plan members);
  void Cancel() { End(JobStatus::CANCELLED); }
  void Fail(const std::string& error, bool bad_input = false);

  // The member's rank, if the job is running and needs it.
  std::optional<int> RankOf(const MemberStatus& member) const;
  std::optional<Assignment> AssignmentFor(const MemberStatus& member) const;
  void OnReport(const MemberStatus& member, const TaskReport& report);

  // Asks the members for the model, unless they have been asked already. Returns the request's
  // number; `open_request` is 0 again, or another number, when it has been answered.
  uint64_t RequestModel();
  uint64_t open_request() const { return open_request_; }
  // The outcome of a request: the stored model's hash, or why it could not be stored.
  void OnModelStored(uint64_t request, const absl::StatusOr<uint64_t>& hash);
  const absl::Status& last_store_status() const { return last_store_status_; }

 private:
  enum class Stage : uint8_t { kWorkersRead, kWorkersBuild, kShardsPrepare, kTraining, kStoring };

  absl::Status Advance();
  absl::Status ShareSchema();
  absl::Status MakePlan();
  void Enter(Stage stage);
  void End(JobStatus::State state);
  std::string WaitingFor() const;

  JobRecord record_;
  OnChange on_change_;
  Stage stage_ = Stage::kWorkersRead;
  Plan plan_;
  Schema schema_;
  // The latest reports, by rank.
  std::vector<TaskReport> workers_;
  std::vector<TaskReport> shards_;
  uint64_t requests_ = 0;
  uint64_t open_request_ = 0;
  absl::Status last_store_status_;
};

}  // namespace tandem
