// The coordinator's state machine for one job: members' reports in, their assignments out. It does
// no I/O. Not thread-safe.
//
//   queued -> find a checkpoint -> workers read -> workers build -> shards prepare -> training
//          -> storing -> succeeded
//
// and from any of these to failed or cancelled, or back to queued when no worker has the model or a
// table or a sharded job has lost a part, and after a planned stop.
// job_run.cc has the stages, job_run_members.cc the members that come and go, job_run_peers.cc the
// plans in which workers own the chunks, job_run_files.cc the models and checkpoints, and
// job_run_stop.cc the planned stops.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"
#include "proto/record.pb.h"
#include "server/coordinator/cluster/member_registry.h"
#include "server/coordinator/job/checkpointer.h"
#include "server/coordinator/job/failure_detection.h"
#include "server/coordinator/job/job_members.h"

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

// The members that are alive: workers that no job has, and all shards and relays.
struct Idle {
  std::vector<const MemberRegistry::Entry*> workers;
  std::vector<const MemberRegistry::Entry*> shards;
  std::vector<const MemberRegistry::Entry*> relays;
};

// Of a model's file.
struct StoredFile {
  // Of its flat buffer. The model's is the sum of the two.
  uint64_t hash = 0;
  uint64_t table_hash = 0;
  int64_t table_rows = 0;
};

struct FoundCheckpoint {
  std::string name;
  Manifest manifest;
};

class JobRun {
 public:
  // Called whenever an assignment or the record has changed, and says whether the record has.
  using OnChange = std::function<void(const JobRun&, bool)>;

  // A job that was training under an earlier coordinator goes on.
  JobRun(JobRecord record, Term* term, MemberRegistry* registry, OnChange on_change);
  JobRun(const JobRun&) = delete;
  JobRun& operator=(const JobRun&) = delete;

  const JobRecord& record() const { return record_; }
  const std::string& id() const { return record_.status().id(); }
  const Job& job() const { return record_.job(); }
  bool queued() const { return record_.status().state() == JobStatus::QUEUED; }
  bool running() const { return record_.status().state() == JobStatus::RUNNING; }
  const Plan& plan() const { return attempt_.plan(); }
  const Schema& schema() const { return attempt_.schema(); }
  // The record's status, with the members' latest reports in it.
  JobStatus Status() const;
  JobLog Log() const;

  // What a queued job needs. One that has lost its members makes do with fewer.
  int FewestWorkers() const;
  int FewestShards() const;
  // A cube first starts whole, whatever it may go on with.
  bool NeedsCube() const;
  int WorkersToStart() const { return NeedsCube() ? job().workers() : FewestWorkers(); }
  // What it waits a moment longer for: its workers, and after a planned stop all that it had.
  int WorkersToGather() const { return std::max(job().workers(), record_.stopped_workers()); }
  // Empty unless that worker's config keeps it out of the job.
  std::string WhatItLacks(const MemberRegistry::Entry& member) const;
  bool Admits(const MemberRegistry::Entry& member) const;
  void SetWaitingFor(const std::string& what) { record_.mutable_status()->set_waiting_for(what); }
  // Takes its workers out of `idle`.
  void Start(Idle& idle);
  // The shards that it would start on.
  std::vector<const MemberRegistry::Entry*> ShardsAmong(const Idle& idle) const;
  // The model's, or until it has been built, the fewest that it may have.
  int64_t parameters() const;
  // Whether it has yet to take memory on its shards, and goes back to the queue for lack of that.
  bool preparing_shards() const { return running() && stage_ == Stage::kShardsPrepare; }
  void AwaitRoom();
  void Cancel() { End(JobStatus::CANCELLED); }
  // Ends it once all its steps are in a checkpoint, or that has stopped making progress.
  void EndAfterCheckpoint(JobStatus::State state, const std::string& error = "");
  // What a member or the coordinator must wait for before it stops; nothing if it may go now.
  std::optional<std::string> BeforeMemberStops(const MemberKey& member, uint64_t incarnation) const;
  std::optional<std::string> BeforeCoordinatorStops() const;
  void Fail(const std::string& error, bool bad_input = false);
  // Queues a job that has ended, with these settings.
  absl::Status Resume(const Job& job);

  bool Needs(const MemberKey& member) const { return members_.RankOf(member).has_value(); }
  std::optional<Assignment> AssignmentFor(const MemberKey& member, uint64_t incarnation) const;
  // What a guest with no assignment must be told.
  void AddNewsFor(const MemberKey& guest, uint64_t incarnation, Orders& orders) const;
  void OnReport(const MemberKey& member, const TaskReport& report);
  // That process has reported no part in the job.
  void OnAbsent(const MemberKey& member, uint64_t incarnation);
  // Lets go of lost members, replaces lost shards, and does what has become due.
  void Review(const Idle& idle);
  // Takes workers out of `idle` until it has that many.
  void Recruit(Idle& idle, int workers);

  // Asks the members for the model, unless they have been asked already. `open_request` is 0
  // again when they have answered.
  void RequestModel();
  uint64_t open_request() const { return open_request_; }
  // The outcome of a request: what was stored, or why it could not be.
  void OnModelStored(uint64_t request, const absl::StatusOr<StoredFile>& file);
  const absl::Status& last_store_status() const { return last_store_status_; }

  // Asks the workers for their spans, says whether all have answered, and withdraws the request.
  void RequestTrace();
  bool HasTrace() const;
  void ForgetTrace() { traces_.clear(); }
  JobTrace TakeTrace();

  // Not 0 while the store is to be searched for a checkpoint. `skipped` says why newer ones won't
  // do.
  uint64_t search() const { return search_; }
  void OnSearched(uint64_t search, absl::StatusOr<std::optional<FoundCheckpoint>> found,
                  const std::vector<std::string>& skipped);
  bool WantsCheckpoint(uint64_t number) const;
  // Whether that checkpoint is open, and has no manifest of its model yet.
  bool AwaitsModelOf(uint64_t number) const;
  // A piece of a checkpoint or of a model has been stored.
  void OnPieceStored(const CheckpointPiece& piece);
  void OnModelPieceStored() { ++pieces_stored_; }
  // No checkpoint of this number or a lower one will get any further.
  uint64_t last_closed_checkpoint() const;
  // Returns the manifest to store, when that was the last share.
  std::optional<Manifest> OnShare(uint64_t number, uint64_t ticket, const Manifest& share);
  // One of its manifests has been stored, or it or one of its files could not be.
  void OnCheckpointStored(uint64_t number, const absl::StatusOr<Manifest>& manifest);

 private:
  enum class Stage : uint8_t {
    kSearch,
    kWorkersRead,
    kWorkersBuild,
    kShardsPrepare,
    kTraining,
    kStoring
  };

  // A process that the job will not take on before that time.
  struct Ban {
    uint64_t incarnation;
    double until;
    // Each time that it is cut off, it is left out for twice as long.
    double seconds;
    std::string reason;
    bool bad_input;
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

  absl::Status Advance();
  absl::Status ShareSchema();
  absl::Status MakePlan();
  void StartTraining();
  void Finish();
  void EndAttempt();
  void End(JobStatus::State state);
  std::string WaitingFor() const;
  void Note(const std::string& text, bool fault = false);
  void NoteFault(const std::string& text) { Note(text, /*fault=*/true); }
  // Shows `text` as the status' warning, and notes it as a fault unless it only updates the last.
  void Warn(const std::string& text, JobRecord::WarningKind kind = JobRecord::LASTING);
  void WithdrawWarning(JobRecord::WarningKind kind);
  // Tells of all changes since the last call.
  void Announce();

  void Requeue(const std::string& reason);
  void ReturnToQueue();
  void ReviewMembers(const Idle& idle);
  void ReviewPreparation(const std::vector<MemberFailure>& failures, const Idle& idle);
  void GiveUpWorker(const MemberFailure& failure, bool replaceable);
  void ReviewShards(const std::vector<MemberFailure>& failures, const Idle& idle);
  void ReviewNewcomers();
  void ReviewRelays(const std::vector<MemberFailure>& failures, const Idle& idle);
  void ReviewTableShards(const std::vector<MemberFailure>& failures);
  void ReviewFullTable();
  void WarnOfUselessModel();
  // Narrows `workers` to those who start, in the order of their ranks.
  absl::Status ChooseShape(std::vector<const MemberRegistry::Entry*>& workers);
  void ReviewLinks(std::vector<MemberFailure>& failures);
  void ReviewShardedMembers(const std::vector<MemberFailure>& failures);
  void FallBack(const std::string& reason);
  void SetAside(const MemberFailure& failure);
  void NextGeneration();

  void ReviewStop();
  // Empty unless the job must stop at a checkpoint.
  std::string ReasonToHalt() const;
  bool IsStopping(MemberStatus::Role role, int rank) const;
  bool GoesOnWithoutStoppingWorkers() const;
  bool GoesOnWithoutStoppingShards() const;
  void OrderHandIns();
  bool halting() const { return halt_.has_value() && !halt_->given_up; }
  void OnHalted();
  void EndAsRecorded();

  JobRecord record_;
  Term* term_;
  MemberRegistry* registry_;
  OnChange on_change_;
  bool orders_changed_ = false;
  bool record_changed_ = false;

  Stage stage_ = Stage::kSearch;
  Attempt attempt_;
  JobMembers members_;
  // Of the checkpoint that the attempt starts from, until the workers' has been compared with it.
  std::optional<Layout> saved_layout_;
  // Whether that is of release 0.2, to which a PyTorch model's large buffers were constants.
  bool saved_without_large_buffers_ = false;
  uint64_t search_ = 0;
  std::optional<Checkpointer> checkpointer_;
  // Whether this coordinator knows the attempt to have ended a round.
  bool has_advanced_ = false;
  // Whether any worker has its plan and its state, and so may have taken a step.
  bool has_begun_ = false;
  std::optional<Halt> halt_;
  int64_t pieces_stored_ = 0;
  // The tickets of stopping workers that the job goes on without.
  std::set<uint64_t> handing_in_;
  // The generation that the stored record had, for a job taken up from an earlier coordinator.
  uint64_t inherited_generation_ = 0;
  // What stops rounds, other than too few workers.
  std::string held_up_by_;
  std::map<MemberKey, Ban> bans_;
  // A link between two workers has failed, so the job starts again with the direct plan.
  bool lost_link_ = false;

  uint64_t trace_request_ = 0;
  // By worker.
  std::map<std::string, WorkerTrace> traces_;

  uint64_t open_request_ = 0;
  absl::Status last_store_status_;
  bool model_stored_ = false;
  bool warned_of_table_ = false;
  double retry_model_at_ = 0;
};

}  // namespace tandem
