#include "common/optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/base/status.h"
#include "common/layout/layout.h"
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

Optimizer::Optimizer(const Job& job, const Layout& layout, ops::DType type, Arena& arena,
                     ParameterShard* shard)
    : config_(job.optimizer()),
      shard_(shard),
      device_(&arena.device()),
      gradient_scale_(arena.New<float>(1)),
      norm_lanes_(arena.New<float>(ops::kNormLanes)) {
  SplitParameters(layout);
  if (!config_.has_sgd() || config_.sgd().momentum() > 0) {
    first_moment_ = arena.New<float>(parameters_);
  }
  if (!config_.has_sgd()) second_moment_ = arena.New<float>(parameters_);
  if (!matrices_.empty()) {
    std::vector<MatrixShape> shapes(matrices_.size());
    std::ranges::transform(matrices_, shapes.begin(), &HiddenMatrix::shape);
    // Under BSP each worker's result is the global model, and so must not depend on its device. On
    // a CPU in fp32 the ordered products are the faster ones too.
    const bool ordered =
        job.sync().has_bsp() || (device_->SharesHostMemory() && type == ops::DType::kFp32);
    orthogonalizer_.emplace(shapes, ordered ? std::nullopt : std::optional(type), arena);
  }
  if (arena.status().ok()) device_->Run(ops::Fill{gradient_scale_, 1, 1});
}

void Optimizer::SplitParameters(const Layout& layout) {
  const std::vector<int64_t> offsets = TensorOffsets(layout);
  const std::vector<ParameterShard::Range> own =
      shard_ != nullptr ? shard_->OwnRanges()
                        : std::vector<ParameterShard::Range>{{0, ParameterCount(layout)}};
  for (int index = 0; index < layout.tensors_size(); ++index) {
    const Layout::Tensor& tensor = layout.tensors(index);
    const int64_t offset = offsets[index];
    const int64_t size = TensorSize(tensor);
    const bool hidden = config_.has_muon() && tensor.hidden();
    // A convolution's filters are the rows of its matrix.
    if (hidden) {
      matrices_.push_back(
          {offset, {static_cast<int>(tensor.shape(0)), static_cast<int>(size / tensor.shape(0))}});
    }
    for (const ParameterShard::Range range : own) {
      const int64_t first = std::max(offset, range.offset);
      const int64_t overlap = std::min(offset + size, range.offset + range.size) - first;
      if (overlap <= 0) continue;
      if (hidden) {
        matrices_.back().slices.push_back({first, parameters_, overlap});
      } else if (!elements_.empty() &&
                 elements_.back().position + elements_.back().size == parameters_) {
        elements_.back().size += overlap;
      } else {
        elements_.push_back({first, parameters_, overlap});
      }
      parameters_ += overlap;
    }
  }
}

absl::Status Optimizer::Step(float* weights, const float* gradient, double job_step,
                             int64_t total_steps) {
  if (config_.clip_norm() > 0) {
    device_->Run(shard_ != nullptr
                     ? ops::Op(ops::Fill{
                           norm_lanes_, ops::kNormLanes,
                           static_cast<float>(shard_->GradientSumOfSquares() / ops::kNormLanes)})
                     : ops::Op(ops::SumSquares{gradient, parameters_, norm_lanes_}));
    device_->Run(
        ops::ClipFactor{norm_lanes_, static_cast<float>(config_.clip_norm()), gradient_scale_});
  }
  // With no history, Adam and Muon move at the full rate along one batch's gradient, which would
  // shake a trained model.
  if (updates_ == 0) started_late_ = job_step >= 1 && !config_.has_sgd();
  ++updates_;
  const double ramp = started_late_ ? std::min(static_cast<double>(updates_) / 20, 1.0) : 1;
  const ops::Step step{weights, gradient, gradient_scale_, parameters_,
                       static_cast<float>(ramp * LearningRate(config_, job_step, total_steps))};
  for (const Slice& slice : elements_) UpdateElements(step, slice);
  for (const HiddenMatrix& matrix : matrices_) RETURN_IF_ERROR(UpdateMatrix(step, matrix));
  return absl::OkStatus();
}

void Optimizer::UpdateElements(ops::Step step, const Slice& slice) {
  const OptimizerConfig::AdamW& adam =
      config_.has_muon() ? config_.muon().adamw() : config_.adamw();
  step.weights += slice.position;
  step.gradient += slice.position;
  step.n = slice.size;
  step.weight_decay =
      static_cast<float>(config_.has_sgd() ? config_.sgd().weight_decay() : adam.weight_decay());
  if (!config_.has_sgd()) {
    const auto t = static_cast<double>(updates_);
    device_->Run(ops::AdamW{
        step, first_moment_ + slice.position, second_moment_ + slice.position,
        static_cast<float>(1 - adam.beta1()), static_cast<float>(1 - adam.beta2()),
        static_cast<float>(adam.epsilon()), static_cast<float>(1 / (1 - std::pow(adam.beta1(), t))),
        static_cast<float>(1 / std::sqrt(1 - std::pow(adam.beta2(), t)))});
  } else if (first_moment_ != nullptr) {
    device_->Run(ops::MomentumSgd{step, first_moment_ + slice.position,
                                  static_cast<float>(config_.sgd().momentum())});
  } else {
    device_->Run(ops::Sgd{step});
  }
}

absl::Status Optimizer::UpdateMatrix(const ops::Step& step, const HiddenMatrix& matrix) {
  const OptimizerConfig::Muon& muon = config_.muon();
  float* direction = orthogonalizer_->input();
  for (const auto& [offset, position, size] : matrix.slices) {
    device_->Run(ops::MuonMomentum{
        step.gradient + position, gradient_scale_, size, first_moment_ + position,
        static_cast<float>(1 - muon.momentum()), direction + (offset - matrix.offset)});
  }
  if (shard_ != nullptr)
    RETURN_IF_ERROR(shard_->Allgather({matrix.offset, matrix.shape.size()}, direction));
  if (matrix.slices.empty()) return absl::OkStatus();
  const ops::ConstTensor orthogonal = orthogonalizer_->Run(matrix.shape);
  // This gives the update about the root mean square of AdamW's, so that one rate suits both (Liu
  // et al., 2025).
  const double scale = 0.2 * std::sqrt(std::max(matrix.shape.rows, matrix.shape.columns));
  for (const auto& [offset, position, size] : matrix.slices) {
    device_->Run(ops::MuonUpdate{step.weights + position, orthogonal + (offset - matrix.offset),
                                 size,
                                 static_cast<float>(1 - step.learning_rate * muon.weight_decay()),
                                 static_cast<float>(step.learning_rate * scale)});
  }
  return absl::OkStatus();
}

}  // namespace tandem
