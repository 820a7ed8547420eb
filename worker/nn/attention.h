// Causal multi-head attention. Each token's row of the input holds its query, key and value, and
// within each the heads lie side by side.
#pragma once

#include "worker/nn/dropout.h"
#include "worker/nn/model.h"

namespace tandem {

class Attention {
 public:
  struct Options {
    int heads;
    int width;
    int context;
    float dropout;
  };

  // The floats of the space that Forward and Backward work in, which all layers can share.
  static int64_t ScratchSize(const Options& options, int tokens) {
    return int64_t{tokens} * options.heads * options.context;
  }

  // The builder's rows are tokens.
  Attention(Options options, float* scratch, const Builder& builder);

  float* Forward(Pass& pass, const float* input, int sequences, int length);
  void Backward(Pass& pass, const float* gradient, float* input_gradient);

 private:
  // For each sequence and head: its columns of rows that are `parts` widths long, or its square of
  // weights.
  template <typename T>
  ops::Matrices<T> Columns(T* data, int parts, bool transposed = false) const;
  template <typename T>
  ops::Matrices<T> Squares(T* data, bool transposed = false) const;

  // c = a * b, where c is squares or columns.
  void IntoSquares(Pass& pass, ops::Matrices<const float> a, ops::Matrices<const float> b,
                   float* c) const;
  void IntoColumns(Pass& pass, ops::Matrices<const float> a, ops::Matrices<const float> b,
                   ops::Matrices<float> c) const;
  int64_t WeightRows() const { return int64_t{sequences_} * options_.heads * length_; }

  Options options_;
  int head_size_;
  float scale_;
  Dropout dropout_;
  float* scratch_;
  float* weights_;
  float* output_;
  const float* input_ = nullptr;
  int sequences_ = 0;
  int length_ = 0;
};

}  // namespace tandem
