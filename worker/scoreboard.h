// Applies the loss that the labels call for, and keeps its totals on the device until they are
// wanted.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/transfer.h"
#include "worker/feed.h"

namespace tandem {

class Scoreboard {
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

  // For batches of up to `rows`, from a model with that many `outputs`.
  Scoreboard(const Schema& schema, DataShape shape, int outputs, int rows, Arena& arena);

  Device& device() const { return *device_; }

  // Overwrites the model's `outputs` with the gradient of their mean loss.
  void Score(float* outputs, const Batch& batch, uint32_t step = 0);
  // Waits for the device, and starts again from zero.
  absl::StatusOr<Totals> Take();

 private:
  Device* device_;
  bool regression_;
  int outputs_;
  double loss_unit_;
  Mirror<ops::RowScore> scores_;
  int64_t count_ = 0;
};

// Scores `weights`, on the device, on one pass of a feed that has no seed.
absl::StatusOr<Scoreboard::Totals> Test(Model& model, const float* weights, Feed& feed,
                                        Scoreboard& scoreboard);

}  // namespace tandem
