// Applies the loss that the labels call for, and keeps its totals on the device until they are
// wanted.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/transfer.h"
#include "proto/data.pb.h"
#include "worker/learner/row_feed.h"

namespace tandem {

class LossTracker {
 public:
  struct Totals {
    // Rows or tokens.
    int64_t count = 0;
    int64_t correct = 0;
    // For regression, in the label's own units.
    double loss = 0;
    // The first step whose loss was NaN or infinite, or 0.
    uint32_t first_bad_step = 0;
  };

  // For batches of up to `rows`.
  LossTracker(const Schema& schema, DataShape shape, int rows, Arena& arena);

  Device& device() const { return *device_; }

  // Overwrites the model's `outputs` with the gradient of the batch's summed loss over its usual
  // count of labels, so that every label weighs the same whichever batch has it. `pass` names the
  // step of a loss that is not finite.
  void Score(const Outputs& outputs, const Batch& batch, const ops::PassState* pass = nullptr);
  // Comes before Score, for the AUC of two classes. It waits for the device.
  absl::Status Rank(const Outputs& outputs, const Batch& batch);
  // Waits for the device, and starts again from zero.
  absl::StatusOr<Totals> Take();
  // Likewise, with the ranks.
  absl::StatusOr<EvalPartial> TakeEvalPartial();

 private:
  Device* device_;
  bool regression_;
  double loss_unit_;
  Mirror<ops::RowScore> scores_;
  int64_t count_ = 0;
  EvalPartial ranks_;
};

// Scores the model on one pass of a feed that has no seed. While rows are
// awaited it returns nothing, and the next call goes on from there.
absl::StatusOr<std::optional<EvalPartial>> Test(Model& model, ParameterView& view, RowFeed& feed,
                                                LossTracker& loss_tracker, bool with_auc);

}  // namespace tandem
