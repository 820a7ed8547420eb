// The one training loop. It carries out what the RoundClient asks for, with a TrainStep, its syncs
// and a Transport. It is the same for every policy, codec and kind of model. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/clock.h"
#include "worker/sync/tuner.h"
#include "worker/train/stopwatch.h"
#include "worker/train/timeline.h"
#include "worker/train/train_step.h"
#include "worker/transport/transport.h"

namespace tandem {

class Trainer {
 public:
  struct Environment {
    // Both must outlive the trainer.
    TrainStep* train_step;
    Transport* transport;
    // In seconds.
    std::function<double()> clock = Now;
    // A step may wait for the network. It then calls this every 0.02 s, and ends at an error.
    std::function<absl::Status()> on_wait = absl::OkStatus;
  };

  // `assignment` has the plan. A holder starts from `checkpoint`, if there is one.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(
      const Assignment& assignment, Environment environment,
      const CheckpointReader* checkpoint = nullptr);

  // Takes in the frames that have arrived and does one thing. If that is to wait, it returns within
  // 0.02 s. It is due after the end too, since other workers may need this one's help.
  absl::Status Advance();
  // Only takes in frames, for up to 0.02 s.
  absl::Status Listen();
  // Follows later orders.
  absl::Status Follow(const Assignment& assignment);

  RoundClient& rounds() { return rounds_; }
  const StateDict& state() const { return state_; }
  // The rank whose own state it has taken from a checkpoint, if any.
  std::optional<int> restored_rank() const { return restored_rank_; }
  // Whether a planned stop needs rounds of this worker: for a checkpoint, or to take its last
  // steps.
  bool stop_needs_rounds() const { return halt_ordered_at_.has_value() || rounds_.handing_in(); }
  // Its share of a checkpoint, once for each.
  std::optional<CheckpointShare> TakeShare() { return std::exchange(share_, std::nullopt); }
  // Adds its status and the state of its links. A finished worker also sets the phase.
  void AddTo(TaskReport& report) const;
  WorkerStatus Status() const;
  WorkerTrace Trace() const { return timeline_.Trace(UnixNow() - clock_()); }

  // As for a TrainStep.
  bool MayCopyModel(uint64_t request) { return train_step_->MayCopyModel(request); }
  // By index: the chunks that it has of the global model, as of the last merge; at the end of a job
  // that keeps its best, of that one.
  absl::StatusOr<std::map<int, std::vector<float>>> CopyModel() const;

 private:
  Trainer(const Assignment& assignment, Environment environment);

  const Job& job() const { return rounds_.job(); }
  const Plan& plan() const { return rounds_.plan(); }
  absl::Status Start(const CheckpointReader* checkpoint);
  void OnModel();
  absl::Status Connect();
  void NoteHaltOrder(const CheckpointOrder& order);
  bool HaltIsOverdue() const;
  // Waits up to `seconds` for the first frame, and adds the time to `waited` if that is given.
  absl::Status TakeFrames(double seconds, double* waited = nullptr);
  absl::Status TakeFrame(const Transport::Delivery& delivery);
  absl::Status AwaitFramesInStep();
  void Send(StreamId stream, WorkerFrame frame);
  absl::Status Perform(Action action);
  absl::Status PerformInSyncs(Action action);
  absl::Status StartNextStep();
  absl::Status Push();
  absl::Status ReleasePush();
  // Has the syncs perform a part of a push that began at `start`, and adds its time to the push's.
  absl::Status PerformPush(Action action, double start);
  absl::Status Pass();
  absl::Status Merge();
  absl::Status Evaluate();
  absl::Status Save();
  int64_t BytesMoved() const;
  std::string WaitingFor() const;

  TrainStep* const train_step_;
  Transport* const transport_;
  const std::function<double()> clock_;
  const std::function<absl::Status()> on_wait_;
  RoundClient rounds_;
  StateDict state_;
  Syncs syncs_;
  std::multimap<Channel, ParameterSync*> listeners_;
  Tuner tuner_;
  Stopwatch watch_;
  Timeline timeline_;

  // For the Tuner: the time to encode the last push and to merge its reply, and the time not spent
  // waiting as of that push.
  double push_seconds_ = 0;
  double merge_seconds_ = 0;
  double busy_at_push_ = 0;
  // A worker that passes rounds merges several between two pushes.
  double merges_since_push_seconds_ = 0;
  // When a step began beside the push in hand, if one has.
  std::optional<double> stepped_at_;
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
