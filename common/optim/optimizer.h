// A worker's optimizer: clipping, the schedule and one fused update of the flat buffer.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kernels/arena.h"
#include "proto/job.pb.h"

namespace tandem {

// The rate of the job's `step`th step, counted from 0 in mean steps a worker, of `total_steps`.
double LearningRate(const OptimizerConfig& config, double step, int64_t total_steps);

class Optimizer {
 public:
  // Takes its state from `arena`, whose status the caller checks.
  Optimizer(OptimizerConfig config, int64_t parameters, Arena& arena);

  // Queues one update. The rate follows the job's progress, not this worker's own count of steps.
  // Where the gradient is part of a larger one, clipping needs that one's `sum_of_squares`.
  void Step(float* weights, const float* gradient, double job_step, int64_t total_steps,
            std::optional<double> sum_of_squares = std::nullopt);

  // Its state, for checkpoints and joiners. A moment that it does not use is null.
  std::array<float*, 2> moments() const { return {first_moment_, second_moment_}; }
  int64_t* updates() { return &updates_; }

 private:
  OptimizerConfig config_;
  int64_t parameters_;
  Device* device_;
  float* gradient_scale_;
  float* norm_lanes_;
  // The velocity or Adam's mean, and Adam's variance. Null where unused.
  float* first_moment_ = nullptr;
  float* second_moment_ = nullptr;
  int64_t updates_ = 0;
  bool started_late_ = false;
};

}  // namespace tandem
