#include "common/table/row_optimizer.h"

#include <algorithm>
#include <cmath>

#include "kernels/ops/optimizer.h"

namespace tandem {

RowOptimizer::Kind RowOptimizer::KindOf(const TableConfig& config) {
  if (config.has_sgd()) return Kind::kSgd;
  if (config.has_adam()) return Kind::kAdam;
  if (config.has_ftrl()) return Kind::kFtrl;
  return config.adagrad().shared() ? Kind::kSharedAdagrad : Kind::kAdagrad;
}

RowOptimizer::RowOptimizer(const TableConfig& config, int width)
    : kind_(KindOf(config)),
      width_(width),
      initial_(static_cast<float>(config.adagrad().initial())),
      epsilon_(static_cast<float>(config.has_adam() ? config.adam().epsilon()
                                                    : config.adagrad().epsilon())),
      beta1_(config.adam().beta1()),
      beta2_(config.adam().beta2()),
      ftrl_beta_(static_cast<float>(config.ftrl().beta())),
      l1_(static_cast<float>(config.ftrl().l1())),
      l2_(static_cast<float>(config.ftrl().l2())) {}

int RowOptimizer::floats() const {
  switch (kind_) {
    case Kind::kSgd:
      return width_;
    case Kind::kAdagrad:
      return 2 * width_;
    case Kind::kSharedAdagrad:
      return width_ + 1;
    case Kind::kAdam:
      return 3 * width_ + 1;
    case Kind::kFtrl:
      break;
  }
  return 3 * width_;
}

void RowOptimizer::ResetState(float* row) const {
  std::fill(row + width_, row + floats(), initial_);
}

void RowOptimizer::Step(float* row, const float* gradient, float learning_rate) const {
  switch (kind_) {
    case Kind::kAdagrad:
      return Adagrad(row, gradient, learning_rate);
    case Kind::kSharedAdagrad:
      return SharedAdagrad(row, gradient, learning_rate);
    case Kind::kAdam:
      return Adam(row, gradient, learning_rate);
    case Kind::kFtrl:
      return Ftrl(row, gradient, learning_rate);
    case Kind::kSgd:
      for (int i = 0; i < width_; ++i) row[i] -= learning_rate * gradient[i];
  }
}

void RowOptimizer::Adagrad(float* __restrict row, const float* gradient, float rate) const {
  float* __restrict squares = row + width_;
#pragma GCC ivdep
  for (int i = 0; i < width_; ++i) {
    squares[i] += gradient[i] * gradient[i];
    row[i] -= rate * gradient[i] / (std::sqrt(squares[i]) + epsilon_);
  }
}

void RowOptimizer::SharedAdagrad(float* __restrict row, const float* gradient, float rate) const {
  float& squares = row[width_];
  squares += ops::LaneSum(width_, [=](int i) { return gradient[i] * gradient[i]; }) /
             static_cast<float>(width_);
  const float step = rate / (std::sqrt(squares) + epsilon_);
  for (int i = 0; i < width_; ++i) row[i] -= step * gradient[i];
}

void RowOptimizer::Adam(float* __restrict row, const float* gradient, float rate) const {
  // The count stops at 2^24, long after the corrections have reached 1.
  const double steps = row[3 * width_] += 1;
  const float one = 1;
  const ops::AdamW adam{{row, gradient, &one, width_, rate, 0},
                        row + width_,
                        row + 2 * width_,
                        static_cast<float>(1 - beta1_),
                        static_cast<float>(1 - beta2_),
                        epsilon_,
                        static_cast<float>(1 / (1 - std::pow(beta1_, steps))),
                        static_cast<float>(1 / std::sqrt(1 - std::pow(beta2_, steps)))};
#pragma GCC ivdep
  for (int i = 0; i < width_; ++i) Apply(adam, i);
}

// McMahan et al., KDD 2013, with z and n as there. Until a value has had a gradient, z stands for
// its first value, which would otherwise be lost.
void RowOptimizer::Ftrl(float* __restrict row, const float* gradient, float rate) const {
  if (rate == 0) return;
  float* z = row + width_;
  float* n = row + 2 * width_;
#pragma GCC ivdep
  for (int i = 0; i < width_; ++i) {
    const float before = std::sqrt(n[i]);
    const float start = n[i] == 0 ? -row[i] * ftrl_beta_ / rate : z[i];
    n[i] += gradient[i] * gradient[i];
    const float root = std::sqrt(n[i]);
    z[i] = start + gradient[i] - (root - before) / rate * row[i];
    row[i] = -std::copysign(std::max(std::abs(z[i]) - l1_, 0.0F), z[i]) /
             ((ftrl_beta_ + root) / rate + l2_);
  }
}

}  // namespace tandem
