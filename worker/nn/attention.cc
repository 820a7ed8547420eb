#include "worker/nn/attention.h"

#include <cmath>

namespace tandem {

Attention::Attention(Options options, float* scratch, const Builder& builder)
    : options_(options),
      head_size_(options.width / options.heads),
      scale_(1 / std::sqrt(static_cast<float>(head_size_))),
      dropout_(options.dropout),
      scratch_(scratch),
      weights_(builder.arena.New<float>(ScratchSize(options, builder.rows))),
      output_(builder.arena.New<float>(int64_t{builder.rows} * options.width)) {}

template <typename T>
ops::Matrices<T> Attention::Columns(T* data, int parts, bool transposed) const {
  const int row = parts * options_.width;
  return {data, int64_t{length_} * row, head_size_, row, transposed};
}

template <typename T>
ops::Matrices<T> Attention::Squares(T* data, bool transposed) const {
  const int64_t square = int64_t{length_} * length_;
  return {data, options_.heads * square, square, length_, transposed};
}

void Attention::IntoSquares(Pass& pass, ops::Matrices<const float> a, ops::Matrices<const float> b,
                            float* c) const {
  pass.device.Run(
      ops::BatchedGemm{sequences_, options_.heads, length_, length_, head_size_, a, b, Squares(c)});
}

void Attention::IntoColumns(Pass& pass, ops::Matrices<const float> a, ops::Matrices<const float> b,
                            ops::Matrices<float> c) const {
  pass.device.Run(
      ops::BatchedGemm{sequences_, options_.heads, length_, head_size_, length_, a, b, c});
}

float* Attention::Forward(Pass& pass, const float* input, int sequences, int length) {
  input_ = input;
  sequences_ = sequences;
  length_ = length;
  const int64_t width = options_.width;
  IntoSquares(pass, Columns(input, 3), Columns(input + width, 3, true), weights_);
  pass.device.Run(ops::CausalSoftmax{weights_, WeightRows(), length, scale_});
  dropout_.Draw(pass);
  const float* kept = dropout_.Apply(pass, weights_, scratch_, WeightRows() * length);
  IntoColumns(pass, Squares(kept), Columns(input + 2 * width, 3), Columns(output_, 1));
  return output_;
}

void Attention::Backward(Pass& pass, const float* gradient, float* input_gradient) {
  const int64_t width = options_.width;
  const float* kept = dropout_.Apply(pass, weights_, scratch_, WeightRows() * length_);
  IntoColumns(pass, Squares(kept, true), Columns(gradient, 1),
              Columns(input_gradient + 2 * width, 3));

  IntoSquares(pass, Columns(gradient, 1), Columns(input_ + 2 * width, 3, true), scratch_);
  dropout_.Apply(pass, scratch_, scratch_, WeightRows() * length_);
  pass.device.Run(ops::CausalSoftmaxBackward{scratch_, weights_, WeightRows(), length_, scale_});
  const float* dscores = scratch_;
  IntoColumns(pass, Squares(dscores), Columns(input_ + width, 3), Columns(input_gradient, 3));
  IntoColumns(pass, Squares(dscores, true), Columns(input_, 3), Columns(input_gradient + width, 3));
}

}  // namespace tandem
