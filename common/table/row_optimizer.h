// The optimizer of one row of a table. Its state follows the row's values.
#pragma once

#include "proto/job.pb.h"

namespace tandem {

class RowOptimizer {
 public:
  RowOptimizer(const TableConfig& config, int width);

  // Of the values and the state together.
  int floats() const;
  // Whether the state that one leaves means the same to the other.
  bool SharesStateWith(const RowOptimizer& other) const { return kind_ == other.kind_; }

  void ResetState(float* row) const;
  void Step(float* row, const float* gradient, float learning_rate) const;

 private:
  enum class Kind : uint8_t { kSgd, kAdagrad, kSharedAdagrad, kAdam, kFtrl };

  static Kind KindOf(const TableConfig& config);
  void Adagrad(float* row, const float* gradient, float rate) const;
  void SharedAdagrad(float* row, const float* gradient, float rate) const;
  void Adam(float* row, const float* gradient, float rate) const;
  void Ftrl(float* row, const float* gradient, float rate) const;

  Kind kind_;
  int width_;
  float initial_;
  float epsilon_;
  double beta1_;
  double beta2_;
  float ftrl_beta_;
  float l1_;
  float l2_;
};

}  // namespace tandem
