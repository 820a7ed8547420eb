// A worker's side of the protocol: frames and finished work in, frames and the next action out. It
// joins a StepScheduler, which decides, to a Replica, which computes. Not thread-safe.
//
// sync_client.cc has the rounds, and sync_client_state.cc the ways in which state comes and goes:
// snapshots and checkpoints.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/aggregate/eval_aggregator.h"
#include "common/checkpoint/checkpoint.h"
#include "proto/control.pb.h"
#include "proto/data.pb.h"
#include "worker/sync/dense/replica.h"
#include "worker/sync/dense/resend_buffer.h"
#include "worker/sync/dense/state_arrays.h"
#include "worker/sync/dense/step_scheduler.h"

namespace tandem {

class SyncClient {
 public:
  // Queues a frame for the owner with that index, or drops it if no stream is open. It must not
  // block.
  using Send = std::function<void(int, WorkerFrame)>;

  // Takes its buffers from `arena`.
  SyncClient(const Job& job, Plan plan, int rank, ModelBuffers model, Arena& arena, Send send);
  SyncClient(const SyncClient&) = delete;
  SyncClient& operator=(const SyncClient&) = delete;

  // A holder starts from the weights as they are, or from a checkpoint; a joiner calls neither.
  // Restore returns this worker's own counts, if they carry over.
  void Start();
  absl::StatusOr<std::optional<Manifest::Worker>> Restore(const CheckpointReader& checkpoint);
  // Follows the plan of a later generation. The caller ends all streams first.
  void Regroup(const Plan& plan);
  // Follows the coordinator's latest order for a checkpoint.
  void Order(const CheckpointOrder& order);
  // Makes its next pushes carry all that it has, and takes no step after that. Once they are
  // answered it has handed_in().
  void Leave();
  // A guest takes no more steps. The job ends when all its guests have `finished` their batches.
  void EndSteps(bool finished);
  // Goes with each push that holds steps or closes the job, and comes back in every worker's
  // lead_reply().
  void SetMemo(std::string memo) { memo_ = std::move(memo); }
  bool handing_in() const { return rounds_to_leave_ > 0; }
  bool handed_in() const { return rounds_to_leave_ == 0; }
  bool finished() const { return finished_; }
  // Whether the job's steps are over, and its last rounds deliver what the codecs have held back.
  bool closing() const { return lead_reply_.has_last_round() && HasClosingRounds(job_, plan_); }

  // The caller answers each action with the call below that has its name.
  Action Next() const;
  void OnGradientComputed() { step_scheduler_.OnGradientComputed(); }
  void OnGradientApplied() { step_scheduler_.OnGradientApplied(); }
  // With `last`, asks that this round end the job. A NaN or infinite update is an error, and
  // touches neither the residual nor the network. `kept` is for Codec::Keeping, and
  // `while_encoding` for Replica::Encode.
  absl::Status Push(
      bool last, int kept = 0,
      absl::FunctionRef<absl::Status()> while_encoding = [] { return absl::OkStatus(); });
  void Merge();
  // `eval_partial` holds this worker's results on its share of the test data.
  absl::Status OnEvaluated(EvalPartial eval_partial);
  absl::Status Donate();
  absl::StatusOr<CheckpointShare> Save(int64_t data_position);

  // A repeated frame changes nothing. One that breaks the protocol is an error. Each new stream
  // starts with `opened`, upon which all that may have been lost is sent again.
  absl::Status Receive(int owner, const OwnerFrame& frame);

  // Steps in a whole turn of the fragments.
  void SetPeriod(int steps);
  // The job's clock travels with its state.
  void SetClock(double train_seconds, double wait_seconds);

  const Plan& plan() const { return plan_; }
  const StepScheduler& step_scheduler() const { return step_scheduler_; }
  const ResendBuffer& resend_buffer() const { return resend_buffer_; }
  Replica& replica() { return replica_; }
  bool has_model() const { return has_model_; }
  bool done() const { return progress_.eval_result().stop(); }
  // As in Snapshot.
  int64_t version() const { return 2 * progress_.rounds() + (judged() ? 1 : 0); }
  // The last checkpoint that it has saved in this generation, or 0.
  uint64_t saved() const { return saved_; }
  // Whether it takes no step, because the job is to stop at that checkpoint.
  bool halts() const { return halt_at_ > closed_checkpoint_; }
  // As of the last merge and the last evaluation result.
  const Progress& progress() const { return progress_; }
  // What each worker put into the last round that was answered.
  const Reply& lead_reply() const { return lead_reply_; }
  // The model that the job stands for, on the device, and its last evaluation result. That is the
  // global model, except at the end of a job that keeps its best.
  const float* result() const { return shows_best() ? best_ : replica_.global_weights(); }
  const EvalResult& eval_result() const {
    return shows_best() ? progress_.best() : progress_.eval_result();
  }
  // The owner of the first frame that is awaited.
  int AwaitedOwner() const {
    return plan_.chunks(resend_buffer_.FirstAwaited().value_or(0)).owner();
  }

 private:
  bool shows_best() const { return done() && progress_.has_best(); }
  bool judged() const {
    return progress_.has_eval_result() && progress_.eval_result().rounds() == progress_.rounds();
  }

  // Its weight in a closing round: the samples of its mean push, or 0 if it has nothing to send.
  int64_t UsualSamples() const;
  void Resend(int owner);
  void SendEvalPartial();
  void SendSave(int owner);
  absl::Status CheckOwner(int owner, int chunk) const;
  absl::Status ReceiveReply(int owner, const Reply& reply);
  void ReceiveEvalResult(const EvalResult& eval_result);
  absl::Status ReceiveSnapshot(int owner, const Snapshot& snapshot);
  void SendSnapshotRequest(int owner);
  void DonateGuestState(int owner);
  // Returns whether all of it is in that the snapshot of chunk 0 names.
  bool TakeGuestState(const Progress& progress);
  absl::Status RestoreGuestState(const CheckpointReader& checkpoint,
                                 const std::optional<Manifest::Worker>& own);
  Progress ProgressToPassOn() const;
  void TakeProgress(const Progress& progress, bool joiner);

  const Job job_;
  Plan plan_;
  int rank_;
  ModelBuffers model_;
  Device* device_;
  Send send_;
  StepScheduler step_scheduler_;
  Replica replica_;
  // Null unless the job keeps its best model.
  float* best_;
  StateArrays arrays_;
  ResendBuffer resend_buffer_;

  bool has_model_ = false;
  Progress progress_;
  // By fragment: this worker's steps when it was last pushed.
  std::vector<int64_t> pushed_at_;
  // Chunk 0's reply without its payload.
  Reply lead_reply_;
  EvalPartial eval_partial_;
  std::string memo_;
  // How many whole pushes are yet to be merged, once it is leaving, and whether one is in flight.
  std::optional<int> rounds_to_leave_;
  bool pushed_whole_ = false;
  bool finished_ = false;

  // The checkpoint to save, and the last one saved in this generation.
  uint64_t save_due_ = 0;
  uint64_t saved_ = 0;
  // The last checkpoint that was ordered at once, the last at which the job was to stop, and the
  // last that the coordinator has closed.
  uint64_t ordered_save_ = 0;
  uint64_t halt_at_ = 0;
  uint64_t closed_checkpoint_ = 0;
  // By owner: the version that its joiners want.
  std::map<int, int64_t> wanted_;
  // A joiner's: the version that it is collecting, and the chunks of it that are in.
  int64_t joining_version_ = 0;
  std::set<int> joined_chunks_;
  std::string joining_guest_state_;
};

}  // namespace tandem
