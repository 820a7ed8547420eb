#include "common/optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "kernels/ops/ops.h"

namespace tandem {

double LearningRate(const OptimizerConfig& config, double step, int64_t total_steps) {
  const auto warmup = static_cast<double>(config.warmup_steps());
  if (step + 1 < warmup) return config.learning_rate() * (step + 1) / warmup;
  if (!config.has_cosine()) return config.learning_rate();
  const double span = std::max(static_cast<double>(total_steps) - 1 - warmup, 1.0);
  const double angle = std::numbers::pi * std::clamp((step - warmup) / span, 0.0, 1.0);
  return config.learning_rate() *
         std::lerp(config.cosine().final_fraction(), 1.0, (1 + std::cos(angle)) / 2);
}

Optimizer::Optimizer(OptimizerConfig config, int64_t parameters, Arena& arena)
    : config_(std::move(config)),
      parameters_(parameters),
      device_(&arena.device()),
      gradient_scale_(arena.New<float>(1)),
      norm_lanes_(arena.New<float>(ops::kNormLanes)) {
  if (!config_.has_sgd() || config_.sgd().momentum() > 0) {
    first_moment_ = arena.New<float>(parameters);
  }
  if (!config_.has_sgd()) second_moment_ = arena.New<float>(parameters);
  if (arena.status().ok()) device_->Run(ops::Fill{gradient_scale_, 1, 1});
}

void Optimizer::Step(float* weights, const float* gradient, double job_step, int64_t total_steps,
                     std::optional<double> sum_of_squares) {
  if (config_.clip_norm() > 0) {
    device_->Run(sum_of_squares.has_value()
                     ? ops::Op(ops::Fill{norm_lanes_, ops::kNormLanes,
                                         static_cast<float>(*sum_of_squares / ops::kNormLanes)})
                     : ops::Op(ops::SumSquares{gradient, parameters_, norm_lanes_}));
    device_->Run(
        ops::ClipFactor{norm_lanes_, static_cast<float>(config_.clip_norm()), gradient_scale_});
  }
  // With no history, Adam moves every weight by the full rate, which would shake a trained model.
  if (updates_ == 0) started_late_ = job_step >= 1 && !config_.has_sgd();
  const auto t = static_cast<double>(++updates_);
  const double ramp = started_late_ ? std::min(t / 20, 1.0) : 1;
  const OptimizerConfig::AdamW& adam = config_.adamw();
  const ops::Step step{
      weights,
      gradient,
      gradient_scale_,
      parameters_,
      static_cast<float>(ramp * LearningRate(config_, job_step, total_steps)),
      static_cast<float>(config_.has_sgd() ? config_.sgd().weight_decay() : adam.weight_decay())};
  if (!config_.has_sgd()) {
    device_->Run(
        ops::AdamW{step, first_moment_, second_moment_, static_cast<float>(1 - adam.beta1()),
                   static_cast<float>(1 - adam.beta2()), static_cast<float>(adam.epsilon()),
                   static_cast<float>(1 / (1 - std::pow(adam.beta1(), t))),
                   static_cast<float>(1 / std::sqrt(1 - std::pow(adam.beta2(), t)))});
  } else if (first_moment_ != nullptr) {
    device_->Run(
        ops::MomentumSgd{step, first_moment_, static_cast<float>(config_.sgd().momentum())});
  } else {
    device_->Run(ops::Sgd{step});
  }
}

}  // namespace tandem
