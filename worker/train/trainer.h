// The one training loop. It carries out what the protocol core asks for, with a TrainStep and a
// Transport, and keeps the time. It is the same for every policy and codec. Not thread-safe.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"
#include "worker/sync/dense/sync_client.h"
#include "worker/sync/dense/tuner.h"
#include "worker/sync/sharded/sharded_state.h"
#include "worker/sync/table/table_client.h"
#include "worker/train/stopwatch.h"
#include "worker/train/timeline.h"
#include "worker/train/train_step.h"
#include "worker/transport/transport.h"

namespace tandem {

class Trainer {
 public:
  // `assignment` has the plan. `train_step` and `transport` must outlive the trainer. A holder
  // starts from `checkpoint`, if there is one.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(
      const Assignment& assignment, TrainStep* train_step, Transport* transport,
      const CheckpointReader* checkpoint = nullptr);

  // Takes in the frames that have arrived and does one thing. If that is to wait, it returns within
  // 0.02 s; see also SetOnWait. It is due after the end too, since other workers may need this
  // one's help.
  absl::Status Advance();
  // In a sharded job a step itself waits for the network. It calls this every 0.02 s meanwhile, and
  // ends at an error.
  void SetOnWait(std::function<absl::Status()> on_wait) { on_wait_ = std::move(on_wait); }
  // Follows later orders.
  void Follow(const Assignment& assignment);

  // For a guest: these are as for a SyncClient, and Listen only takes in frames, for up to 0.02 s.
  void EndSteps(bool finished) { sync_client_.EndSteps(finished); }
  void SetMemo(std::string memo) { sync_client_.SetMemo(std::move(memo)); }
  // Takes the weights as they are for the global model. Every worker must do so at the same round.
  void PublishWeights() { sync_client_.replica().Start(); }
  absl::Status Listen();
  // Null if the model has no table.
  TableClient* table() { return table_.has_value() ? &*table_ : nullptr; }

  const SyncClient& sync_client() const { return sync_client_; }
  int rank() const { return rank_; }
  // The rank whose own state it has taken from a checkpoint, if any.
  std::optional<int> restored_rank() const { return restored_rank_; }
  bool done() const { return sync_client_.done(); }
  // Whether a planned stop needs rounds of this worker: for a checkpoint, or to take its last
  // steps.
  bool stop_needs_rounds() const {
    return halt_ordered_at_.has_value() || sync_client_.handing_in();
  }
  // Its share of a checkpoint, once for each.
  std::optional<CheckpointShare> TakeShare() { return std::exchange(share_, std::nullopt); }
  WorkerStatus Status() const;
  WorkerTrace Trace() const;
  // By index: the chunks that it has of the global model, as of the last merge; at the end of a job
  // that keeps its best, of that one.
  absl::StatusOr<std::map<int, std::vector<float>>> CopyModel();
  // Whether now is the time to copy them for that request.
  bool MayCopyModel(uint64_t request) const {
    if (!train_step_->WeightsAreIn()) return false;
    return sharded_ == nullptr || done() || sharded_->agreed_request() == request;
  }

 private:
  Trainer(const Assignment& assignment, TrainStep* train_step, Transport* transport);

  // That of the rounds.
  const Plan& plan() const { return sync_client_.plan(); }
  std::unique_ptr<ShardedState> NewShardedState(const Plan& plan);
  void NoteHaltOrder(const CheckpointOrder& order);
  bool HaltIsOverdue() const;
  absl::Status Restore(const CheckpointReader& checkpoint);
  void OnModel(const std::optional<Manifest::Worker>& own);
  // Waits up to `seconds` for the first frame, and adds the time to `waited` if that is given.
  absl::Status TakeFrames(double seconds, double* waited = nullptr);
  absl::Status TakeFrame(Transport::Delivery delivery);
  absl::Status AwaitPieces();
  void Send(int stream, WorkerFrame frame);
  absl::Status ComputeGradient();
  absl::Status Push();
  void Merge();
  absl::Status Evaluate();
  absl::Status Save();
  int64_t BytesMoved() const;
  std::string WaitingFor() const;

  const Job job_;
  const int rank_;
  TrainStep* train_step_;
  Transport* transport_;
  Arena arena_;
  // Null unless the job is sharded.
  std::unique_ptr<ShardedState> sharded_;
  std::function<absl::Status()> on_wait_ = [] { return absl::OkStatus(); };
  SyncClient sync_client_;
  // Absent if the model has no table.
  std::optional<TableClient> table_;
  Tuner tuner_;
  Stopwatch watch_;
  Timeline timeline_;

  // For the Tuner: the time to encode the last push and to merge its reply, and the time not spent
  // waiting as of that push.
  double push_seconds_ = 0;
  double merge_seconds_ = 0;
  double busy_at_push_ = 0;
  double coding_seconds_ = 0;
  double train_loss_ = 0;
  // The steps that came with a checkpoint.
  int64_t inherited_steps_ = 0;
  std::optional<int> restored_rank_;
  // Since when the job has wanted to halt at a checkpoint, if it does.
  std::optional<double> halt_ordered_at_;
  // The transport's bytes, both ways, when the closing rounds began.
  std::optional<int64_t> bytes_before_closing_;
  std::optional<CheckpointShare> share_;
};

}  // namespace tandem
