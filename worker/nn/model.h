// A network from a batch to its outputs, written once against Device, and what its layers share.
//
// A layer adds its tensors to the layout and takes its buffers when it is made. Its Forward returns
// its output, which stays valid until the next call; so must its input. Its Backward follows the
// last Forward, writes its parameters' gradients, and may overwrite the gradient that it is given.
#pragma once

#include <cstdint>

#include "kernels/arena.h"
#include "proto/plan.pb.h"
#include "worker/nn/parameters.h"

namespace tandem {

// A batch on the device. Dense rows have only `values`, and sparse ones all three arrays. Sequences
// have `indices`, `length` tokens to a row.
struct Input {
  int rows = 0;
  const float* values = nullptr;
  const int32_t* indices = nullptr;
  const int32_t* offsets = nullptr;
  int length = 1;

  // For a model with a table, `indices` name the batch's own rows of it, each of which comes once.
  int table_rows = 0;
  ops::Uses uses{};
  const float* table = nullptr;
  float* table_gradient = nullptr;
};

// One trip through a model.
struct Pass {
  Device& device;
  ParameterView& parameters;
  bool training = false;
  // Dropout draws from this, and moves it on.
  uint64_t seed = 0;
};

// What a layer is made from.
struct Builder {
  Layout& layout;
  Arena& arena;
  // The most rows, or images, of its input.
  int rows;
};

// Its calls only queue ops, and allocate nothing.
class Model {
 public:
  virtual ~Model() = default;

  const Layout& layout() const { return layout_; }
  // Of one row, or one token: a logit for each class, or one number.
  int outputs() const { return outputs_; }

  virtual float* Forward(Pass& pass, const Input& input) = 0;
  virtual void Backward(Pass& pass, float* output_gradient) = 0;

 protected:
  explicit Model(int outputs) : outputs_(outputs) {}

  Builder BuilderFor(Arena& arena, int rows) { return {layout_, arena, rows}; }

 private:
  Layout layout_;
  int outputs_;
};

}  // namespace tandem
