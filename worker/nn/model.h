// A network from a batch to its outputs, written once against Device, and what its layers share.
//
// A layer adds its tensors to the layout and takes its buffers when it is made. Its Forward returns
// its output, which stays valid until the next call; so must its input. Its Backward follows the
// last Forward, writes its parameters' gradients, and may overwrite the gradient that it is given.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/arena.h"
#include "kernels/ops/ops.h"
#include "proto/plan.pb.h"
#include "worker/nn/parameters.h"
#include "worker/nn/shared_buffers.h"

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
  // Where features are bags of keys: the first entry of each row's each feature, and the value that
  // its entries share. `uses` then names these features in place of entries.
  const int32_t* bag_offsets = nullptr;
  const float* bag_values = nullptr;

  // For rows that hold several documents: each token's place in its own.
  const int32_t* positions = nullptr;
  // For a model with a key-value cache: the tokens before these.
  int past = 0;
};

// One trip through a model.
struct Pass {
  Device& device;
  ParameterView& parameters;
  bool training = false;
  // On the device. Training with dropout needs it.
  const ops::PassState* state = nullptr;
  // How many dropout masks the pass has drawn.
  uint32_t masks = 0;
};

// A model may leave out what its purpose does not need.
enum class Purpose : uint8_t { kTraining, kTest, kGeneration };

// Weights that are not trained. They are in no flat buffer, so no round or checkpoint has them.
struct FrozenWeights {
  Layout layout;
  // By tensor.
  std::vector<ops::Tensor> values;
};

// Where a model's activations go.
struct Activations {
  Arena& arena;
  // The most rows, or images, of its input.
  int rows;
  // Of the activations, their gradients, and the weights that products read.
  ops::DType type = ops::DType::kFp32;
  Purpose purpose = Purpose::kTraining;
  // Of frozen matrices, in a model whose `type` is fp32.
  ops::DType frozen_type = ops::DType::kFp32;
  // As in Job.
  bool recompute = false;
};

// What a layer is made from.
struct Builder : Activations {
  ops::Tensor NewActivations(int64_t width) const { return NewRows(type, width); }
  float* NewFloats(int64_t width) const { return NewRows(ops::DType::kFp32, width).As<float>(); }
  ops::Tensor NewRows(ops::DType element, int64_t width) const {
    return shared != nullptr ? shared->Next(arena, element, rows * width)
                             : arena.NewTensor(element, rows * width);
  }

  Layout& layout;
  FrozenWeights* frozen = nullptr;
  SharedBuffers* shared = nullptr;
};

// Some rows, or tokens, of a batch's outputs.
struct Outputs {
  ops::Tensor values;
  int first;
  int rows;
  // Model::outputs(), or more if each row ends in logits of ops::kPaddingLogit.
  int width;
};

// In training it must overwrite the outputs with their gradient.
using OutputSink = absl::FunctionRef<void(const Outputs&)>;

// Its calls only queue ops, and allocate nothing.
class Model {
 public:
  virtual ~Model() = default;

  const Layout& layout() const { return layout_; }
  const FrozenWeights& frozen() const { return frozen_; }
  // Of one row, or one token: a logit for each class, or one number.
  int outputs() const { return outputs_; }

  ops::DType type() const { return type_; }

  // Passes all the outputs to `take`, in order. They are valid only during that call.
  virtual void Forward(Pass& pass, const Input& input, OutputSink take) = 0;
  virtual void Backward(Pass& pass) = 0;

 protected:
  Model(int outputs, const Activations& activations) : outputs_(outputs), type_(activations.type) {}

  Builder BuilderFor(const Activations& activations) { return {activations, layout_, &frozen_}; }

 private:
  Layout layout_;
  FrozenWeights frozen_;
  int outputs_;
  ops::DType type_;
};

}  // namespace tandem
