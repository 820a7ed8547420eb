#include "kernels/cuda/sdpa.h"

#include <cudnn_frontend.h>

#include <memory>
#include <unordered_map>

namespace tandem::cuda {
namespace {

namespace fe = cudnn_frontend;

// The names of the graphs' tensors.
enum Id : uint8_t { kQ = 1, kK, kV, kY, kLogSums, kSeed, kOffset, kBias, kDy, kDq, kDk, kDv };

using Node = std::shared_ptr<fe::graph::Tensor_attributes>;
using Pointers = std::unordered_map<int64_t, void*>;

absl::Status StatusOf(fe::error_t error) {
  return error.is_good() ? absl::OkStatus() : absl::InternalError(error.get_message());
}

// One pass, as a graph of cuDNN's.
class Pass {
 public:
  explicit Pass(const ops::AttentionShape& shape) : s_(shape) {
    graph.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  Node Input(Id id) {
    fe::graph::Tensor_attributes tensor;
    Describe(id, tensor);
    return graph.tensor(tensor);
  }
  void Output(Id id, const Node& node) const { Describe(id, node->set_output(true)); }

  template <typename Options>
  Options Causal(Options options, float dropout, bool documents) {
    options.set_attn_scale(s_.Scale()).set_causal_mask(true);
    if (dropout > 0) options.set_dropout(dropout, Input(kSeed), Input(kOffset));
    if (documents) options.set_bias(Input(kBias));
    return options;
  }

  absl::Status Build(cudnnHandle_t handle) {
    return StatusOf(graph.build(handle, {fe::HeurMode_t::A}));
  }

  fe::graph::Graph graph;

 private:
  // Sizes are given as [sequences, heads, length, head_size], whatever the layout.
  void Describe(Id id, fe::graph::Tensor_attributes& tensor) const {
    tensor.set_uid(id);
    if (id == kSeed || id == kOffset) {
      tensor.set_dim({1, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_data_type(fe::DataType_t::INT64);
    } else if (id == kLogSums) {
      tensor.set_dim({s_.sequences, s_.heads, s_.length, 1})
          .set_stride({int64_t{s_.heads} * s_.length, s_.length, 1, 1})
          .set_data_type(fe::DataType_t::FLOAT);
    } else if (id == kBias) {
      const int64_t square = int64_t{s_.length} * s_.length;
      tensor.set_dim({s_.sequences, 1, s_.length, s_.length})
          .set_stride({square, square, s_.length, 1});
    } else {
      const int64_t row = id == kY || id == kDy ? s_.OutputWidth() : s_.InputWidth();
      const bool shared = id == kK || id == kV || id == kDk || id == kDv;
      tensor.set_dim({s_.sequences, shared ? s_.kv_heads : s_.heads, s_.length, s_.head_size})
          .set_stride({s_.length * row, s_.head_size, row, 1});
    }
  }

  ops::AttentionShape s_;
};

class CudnnSdpa final : public Sdpa {
 public:
  CudnnSdpa(cudnnHandle_t handle, const ops::AttentionShape& shape)
      : handle_(handle), forward_(shape), backward_(shape) {}

  absl::Status Build(float dropout, bool documents) {
    Pass& f = forward_;
    const auto [y, log_sums] = f.graph.sdpa(
        f.Input(kQ), f.Input(kK), f.Input(kV),
        f.Causal(fe::graph::SDPA_attributes().set_generate_stats(true), dropout, documents));
    f.Output(kY, y);
    f.Output(kLogSums, log_sums);

    Pass& b = backward_;
    const auto [dq, dk, dv] = b.graph.sdpa_backward(
        b.Input(kQ), b.Input(kK), b.Input(kV), b.Input(kY), b.Input(kDy), b.Input(kLogSums),
        b.Causal(fe::graph::SDPA_backward_attributes().set_deterministic_algorithm(true), dropout,
                 documents));
    b.Output(kDq, dq);
    b.Output(kDk, dk);
    b.Output(kDv, dv);
    absl::Status built = f.Build(handle_);
    return built.ok() ? b.Build(handle_) : built;
  }

  size_t workspace_bytes() const override {
    return std::max(forward_.graph.get_workspace_size(), backward_.graph.get_workspace_size());
  }

  absl::Status Run(const ops::Attention& op, const Scratch& scratch) override {
    return Execute(forward_, PointersOf(op, scratch), scratch);
  }

  absl::Status Run(const ops::AttentionBackward& op, const Scratch& scratch) override {
    Pointers pointers = PointersOf(op.forward, scratch);
    pointers.insert({{kDy, const_cast<void*>(op.dy.data)},
                     {kDq, op.dqkv.data},
                     {kDk, (op.dqkv + op.forward.shape.KeysAt()).data},
                     {kDv, (op.dqkv + op.forward.shape.ValuesAt()).data}});
    return Execute(backward_, std::move(pointers), scratch);
  }

 private:
  static Pointers PointersOf(const ops::Attention& op, const Scratch& scratch) {
    const ops::Tensor qkv(const_cast<void*>(op.qkv.data), op.qkv.type);
    Pointers pointers = {{kQ, qkv.data},
                         {kK, (qkv + op.shape.KeysAt()).data},
                         {kV, (qkv + op.shape.ValuesAt()).data},
                         {kY, op.y.data},
                         {kLogSums, op.log_sums}};
    if (op.dropout.rate > 0) pointers.insert({{kSeed, scratch.seed}, {kOffset, scratch.offset}});
    if (op.positions != nullptr) pointers.insert({kBias, scratch.bias});
    return pointers;
  }

  absl::Status Execute(const Pass& pass, Pointers pointers, const Scratch& scratch) const {
    return StatusOf(pass.graph.execute(handle_, pointers, scratch.workspace));
  }

  cudnnHandle_t handle_;
  Pass forward_;
  Pass backward_;
};

absl::StatusOr<std::unique_ptr<Sdpa>> NewSdpa(cudnnHandle_t handle,
                                              const ops::AttentionShape& shape, float dropout,
                                              bool documents) {
  // For these the front end copies lengths from a temporary of the host's, which a CUDA graph would
  // read again after it is gone.
  if (cudnnGetVersion() <= 91500 && shape.length % 128 != 0)
    return absl::UnimplementedError(
        "a context that is no multiple of 128 needs cuDNN 9.15.1 or later");
  auto sdpa = std::make_unique<CudnnSdpa>(handle, shape);
  try {
    if (absl::Status built = sdpa->Build(dropout, documents); !built.ok()) return built;
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
  return sdpa;
}

}  // namespace
}  // namespace tandem::cuda

extern "C" [[gnu::visibility("default")]] void TandemNewSdpa(
    cudnnHandle_t handle, const tandem::ops::AttentionShape& shape, float dropout, bool documents,
    absl::StatusOr<std::unique_ptr<tandem::cuda::Sdpa>>* result) {
  *result = tandem::cuda::NewSdpa(handle, shape, dropout, documents);
}
