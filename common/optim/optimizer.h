// A worker's optimizer: clipping, the schedule and the update of the flat buffer. Under Muon each
// hidden matrix is updated by itself, and all else in as few runs as possible.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "common/optim/orthogonalizer.h"
#include "kernels/arena.h"
#include "kernels/ops/optimizer.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

// The rate of the job's `step`th step, counted from 0 in mean steps a worker, of `total_steps`.
double LearningRate(const OptimizerConfig& config, double step, int64_t total_steps);

// The part of a sharded model that one worker updates.
class ParameterShard {
 public:
  // A range of the model's flat buffer.
  struct Range {
    int64_t offset;
    int64_t size;
  };

  virtual ~ParameterShard() = default;

  // The worker's parameters, in ascending order. They lie end to end in its buffers.
  virtual std::vector<Range> OwnRanges() const = 0;
  // Of the whole gradient of this step.
  virtual double GradientSumOfSquares() const = 0;
  // `values` are for that range, on the device, and each worker has written those that it owns.
  // Waits for the others', and fills them in. Every worker must call it alike.
  virtual absl::Status Allgather(Range range, float* values) = 0;
};

class Optimizer {
 public:
  // Takes its state from `arena`, whose status the caller checks. `type` is that of the model's
  // products. Without a `shard`, which must outlive it, it updates all the layout's parameters.
  Optimizer(const Job& job, const Layout& layout, ops::DType type, Arena& arena,
            ParameterShard* shard = nullptr);

  // Queues one update. The rate follows the job's progress, not this worker's own count of steps.
  // Only a shard's Allgather can fail.
  absl::Status Step(float* weights, const float* gradient, double job_step, int64_t total_steps);

  // Its state, for checkpoints and joiners. A moment that it does not use is null.
  std::array<float*, 2> moments() const { return {first_moment_, second_moment_}; }
  int64_t* updates() { return &updates_; }

 private:
  // Values that are at `offset` in the model, and at `position` in this worker's buffers.
  struct Slice {
    int64_t offset;
    int64_t position;
    int64_t size;
  };
  struct HiddenMatrix {
    int64_t offset;
    MatrixShape shape;
    std::vector<Slice> slices;
  };

  void SplitParameters(const Layout& layout);
  // `step` is for all the buffers.
  void UpdateElements(ops::Step step, const Slice& slice);
  absl::Status UpdateMatrix(const ops::Step& step, const HiddenMatrix& matrix);

  OptimizerConfig config_;
  ParameterShard* shard_;
  Device* device_;
  int64_t parameters_ = 0;
  // What Muon updates, and the rest.
  std::vector<HiddenMatrix> matrices_;
  std::vector<Slice> elements_;
  std::optional<Orthogonalizer> orthogonalizer_;
  float* gradient_scale_;
  float* norm_lanes_;
  // The velocity or the gradient's mean, and Adam's variance. Null where unused.
  float* first_moment_ = nullptr;
  float* second_moment_ = nullptr;
  int64_t updates_ = 0;
  bool started_late_ = false;
};

}  // namespace tandem
