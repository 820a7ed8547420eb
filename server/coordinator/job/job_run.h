// One job at the coordinator: its record, its present attempt, and the ways in which an attempt
// ends. It does no I/O. Not thread-safe.
//
//   queued -> find a checkpoint -> workers read -> workers build -> shards prepare -> training
//          -> storing -> succeeded
//
// From any of these it may fail or be cancelled, or go back to the queue to start from a
// checkpoint. The other files of this folder decide which of those is due.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "proto/record.pb.h"
#include "server/coordinator/job/checkpointer.h"
#include "server/coordinator/job/recovery_policy.h"
#include "server/coordinator/job/worker_kind.h"

namespace tandem {

inline bool HasEnded(const JobStatus& status) {
  return status.state() != JobStatus::QUEUED && status.state() != JobStatus::RUNNING;
}

// Orders the ids of jobs, each of which is a serial number and a suffix of a fixed length.
struct SubmittedBefore {
  bool operator()(const std::string& a, const std::string& b) const {
    return a.size() != b.size() ? a.size() < b.size() : a < b;
  }
};

enum class Stage : uint8_t {
  kSearch,
  kWorkersRead,
  kWorkersBuild,
  kShardsPrepare,
  kTraining,
  kStoring
};

// The wait for the checkpoint of a planned stop.
struct Halt {
  std::string reason;
  // A sum of counts that rise as the job or its checkpoint goes on, and when it last changed.
  int64_t progress = -1;
  double progressed_at = 0;
  int failures = 0;
  bool given_up = false;
};

// What decides where the backups of a table may go. Shards are named by their tickets.
struct BackupState {
  // No backup is placed across it before that time. Each failure doubles the wait.
  struct CutLink {
    double until = 0;
    double seconds = 0;
  };

  // With the ranges that each served when it dropped a backup. It has room again with fewer.
  std::map<uint64_t, int> without_room;
  // By sender and receiver.
  std::map<std::pair<uint64_t, uint64_t>, CutLink> cut_links;
  // The plan's, and since when the job has trained under it.
  uint64_t generation = 0;
  double generation_began = 0;
  // The fewest that any range had at the last review.
  int copies = 1;
};

// What lasts from a job's start until it ends or is queued again.
struct AttemptState {
  // The part that is stored while the job trains.
  Attempt attempt;
  JobMembers members{nullptr};
  Stage stage = Stage::kSearch;
  // What stops rounds, other than too few workers.
  std::string held_up_by;
  // Whether any worker has its plan and its state, and whether any is known to have ended a round.
  bool has_begun = false;
  bool has_advanced = false;
  // Since when the job has been about to end or to halt.
  std::optional<double> ending_since;
  // The generation that the stored record had, for a job taken up from an earlier coordinator.
  uint64_t inherited_generation = 0;

  // Not 0 while the store is to be searched for a checkpoint.
  uint64_t search = 0;
  // The manifest of the checkpoint that it starts from, until the workers' model has been compared
  // with it.
  std::optional<Manifest> resume_manifest;
  std::optional<Checkpointer> checkpointer;
  // Counts the stored pieces of checkpoints and models, to tell a slow upload from a stalled one.
  int64_t pieces_stored = 0;
  // Not 0 while members are asked for the model, and for their spans.
  uint64_t model_request = 0;
  uint64_t trace_request = 0;
  bool model_stored = false;
  // The failures to store the final model, and the time of the last.
  int model_failures = 0;
  double model_failed_at = 0;

  std::optional<Halt> halt;
  // The tickets of stopping workers that the job goes on without.
  std::set<uint64_t> handing_in;
  bool table_was_full = false;
  BackupState backups;
};

// What a job keeps out of its later attempts.
struct Exclusions {
  // A process that the job will not take on before that time.
  struct Ban {
    uint64_t incarnation;
    double until;
    // Each time that it is cut off or falls behind, it is left out for twice as long.
    double seconds;
    std::string reason;
    bool bad_input;
    // Until such a worker has the model again, the job does not wait for it.
    bool fell_behind;
  };

  std::map<MemberKey, Ban> bans;
  // A link between two workers has failed, so the job starts again with the direct plan.
  bool lost_link = false;
};

class JobRun {
 public:
  // Called whenever an assignment or the record has changed, and says whether the record has.
  using OnChange = std::function<void(const JobRun&, bool)>;

  // A job that gets no checkpoint between this many restarts is probably what kills its members.
  static constexpr int kMostRestarts = 20;

  // A job that was training under an earlier coordinator goes on.
  JobRun(JobRecord record, const WorkerKind* worker_kind, Term* term, MemberRegistry* registry,
         OnChange on_change);
  JobRun(const JobRun&) = delete;
  JobRun& operator=(const JobRun&) = delete;

  const JobRecord& record() const { return record_; }
  const AttemptState& state() const { return state_; }
  const Exclusions& exclusions() const { return exclusions_; }
  // After a change through these, call OnRecordChanged if it must be stored, or OnOrdersChanged if
  // only the members must learn of it. Announce passes all such changes to `on_change`.
  JobRecord& record() { return record_; }
  AttemptState& state() { return state_; }
  Exclusions& exclusions() { return exclusions_; }
  void OnRecordChanged() { record_changed_ = true; }
  void OnOrdersChanged() { orders_changed_ = true; }
  void Announce();
  // What has been noted since the last announcement.
  const std::vector<std::string>& new_notes() const { return new_notes_; }

  const std::string& id() const { return record_.status().id(); }
  const Job& job() const { return record_.job(); }
  const Plan& plan() const { return state_.attempt.plan(); }
  const Schema& schema() const { return state_.attempt.schema(); }
  const WorkerKind& worker_kind() const { return *worker_kind_; }
  WorkerKind::Rules rules() const { return worker_kind_->RulesFor(job()); }
  RecoveryPolicy recovery() const { return RecoveryPolicy(job()); }
  Term& term() const { return *term_; }
  const MemberRegistry& registry() const { return *registry_; }
  bool queued() const { return record_.status().state() == JobStatus::QUEUED; }
  bool running() const { return record_.status().state() == JobStatus::RUNNING; }
  bool halting() const { return state_.halt.has_value() && !state_.halt->given_up; }
  // The model's count of parameters, or a lower bound until it has been built.
  int64_t parameters() const;
  // The fewest workers with which it trains. A job that has lost workers makes do with fewer.
  int FewestWorkers() const;
  bool Needs(const MemberKey& member) const { return state_.members.RankOf(member).has_value(); }
  bool IsStopping(MemberStatus::Role role, int rank) const;
  // No checkpoint of this number or a lower one will get any further.
  uint64_t last_closed_checkpoint() const;

  // The record's status, with the members' latest reports in it.
  JobStatus Status() const;
  std::string WaitingFor() const;
  JobLog Log() const;
  void Note(const std::string& text, bool fault = false);
  void NoteFault(const std::string& text) { Note(text, /*fault=*/true); }
  // Each shows `text` as the status' warning. Warn also notes it as a fault, unless it only updates
  // the last warning.
  void SetWarning(const std::string& text, JobRecord::WarningKind kind = JobRecord::LASTING);
  void Warn(const std::string& text, JobRecord::WarningKind kind = JobRecord::LASTING);
  void WithdrawWarning(JobRecord::WarningKind kind);

  void OnReport(const MemberKey& member, const TaskReport& report);
  // That process has reported no part in the job.
  void OnAbsent(const MemberKey& member, uint64_t incarnation);
  // Makes the members follow the plan as it is now.
  void NextGeneration();

  // These end the attempt. Requeue counts as a restart after a fault.
  void End(JobStatus::State state);
  void Fail(const std::string& error, bool bad_input = false);
  void Cancel() { End(JobStatus::CANCELLED); }
  void Requeue(const std::string& reason);
  void ReturnToQueue();
  // Records how the job is to end, once all its steps are in a checkpoint; and ends it so.
  void EndAfterCheckpoint(JobStatus::State state, const std::string& error = "");
  void EndAsRecorded();
  // Queues a job that has ended, with these settings.
  absl::Status Resume(const Job& job);

  // These outlast the job: the outcome of the last request for its model, and by worker its latest
  // spans.
  absl::Status& last_store_status() { return last_store_status_; }
  std::map<std::string, WorkerTrace>& traces() { return traces_; }

 private:
  void EndAttempt();

  JobRecord record_;
  const WorkerKind* worker_kind_;
  Term* term_;
  MemberRegistry* registry_;
  OnChange on_change_;
  bool orders_changed_ = false;
  bool record_changed_ = false;
  std::vector<std::string> new_notes_;
  AttemptState state_;
  Exclusions exclusions_;
  absl::Status last_store_status_;
  std::map<std::string, WorkerTrace> traces_;
};

}  // namespace tandem
