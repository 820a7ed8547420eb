// The one training loop. It carries out what the protocol core asks for, with a Learner and a
// Transport, and keeps the time. It is the same for every policy and codec. Not thread-safe.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/sync/participant.h"
#include "common/sync/tuner.h"
#include "proto/control.pb.h"
#include "worker/client/transport.h"
#include "worker/learner.h"

namespace tandem {

class Trainer {
 public:
  // `assignment` has the plan. `learner` and `transport` must outlive the trainer.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(Assignment assignment, Learner* learner,
                                                         Transport* transport);

  // Takes in the frames that have arrived and does one thing. If that is to wait, it returns within
  // 0.1 s.
  absl::Status Advance();
  bool done() const { return participant_.Next() == Action::kDone; }

  WorkerStatus Status() const;
  // The global model as of the last merge; at the end of a job that keeps its best, that one.
  absl::StatusOr<std::vector<float>> CopyModel();

 private:
  struct Best {
    Metrics metrics;
    Tally tally;
    // Only at the worker that hands the model in.
    std::vector<float> model;
  };

  Trainer(Assignment assignment, Learner* learner, Transport* transport);

  // Waits up to `seconds` for the first frame, and adds the time to `waited` if that is given.
  absl::Status TakeFrames(double seconds, double* waited = nullptr);
  void Send(int owner, WorkerFrame frame);
  absl::Status Push();
  void Merge();
  absl::Status Evaluate();
  absl::Status KeepIfBest();
  double TrainSeconds() const;

  const Assignment assignment_;
  Learner* learner_;
  Transport* transport_;
  Arena arena_;
  Participant participant_;
  Tuner tuner_;

  // The clock stops from the start of an evaluation to its verdict.
  std::optional<double> running_since_;
  double earlier_seconds_ = 0;
  double wait_seconds_ = 0;
  // For the Tuner: the time to encode the last push and to merge its reply, and the time not spent
  // waiting as of that push.
  double push_seconds_ = 0;
  double merge_seconds_ = 0;
  double busy_at_push_ = 0;
  double train_loss_ = 0;
  std::optional<Best> best_;
};

}  // namespace tandem
