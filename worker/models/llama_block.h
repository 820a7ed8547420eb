// One block of a Llama decoder: attention and then a SwiGLU perceptron, each after an RMSNorm and
// added to the residual stream.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "proto/job.pb.h"
#include "worker/nn/attention.h"
#include "worker/nn/projection.h"
#include "worker/nn/rms_norm.h"

namespace tandem {

// A config with all its sizes, and what follows from it for each layer.
struct LlamaSettings {
  RmsNorm::Options Norm(int width, int rows_of_token = 1) const;
  // For the layer of that name, such as q_proj.
  Projection::Options Linear(std::string_view name, int in, int out) const;
  int query_width() const { return config.heads() * config.head_size(); }
  int key_width() const { return config.kv_heads() * config.head_size(); }

  static constexpr float kDeviation = 0.02F;

  ModelConfig::Llama config;
  // Of the matrices, if the weights are frozen.
  std::optional<ops::DType> frozen_type;
};

// The buffers that all blocks use in turn. In the backward pass each holds a gradient.
struct LlamaScratch {
  LlamaScratch(const LlamaSettings& settings, const Builder& builder);

  // The pass's ops::RotaryAngles.
  float* angles;
  ops::Tensor queries;
  ops::Tensor keys;
  ops::Tensor values;
  // Only for training.
  ops::Tensor normed;
  ops::Tensor qkv;
  ops::Tensor hidden;
  // Only for generation: that of ops::CachedAttention.
  float* attention = nullptr;
};

class LlamaBlock {
 public:
  // The builder's rows are tokens. The block's output goes to `output`.
  LlamaBlock(const std::string& prefix, const LlamaSettings& settings, const LlamaScratch& scratch,
             ops::Tensor output, const Builder& builder);

  // Returns the residual stream after this block. `stream` may be its `output`, if no Backward
  // follows.
  ops::Tensor Forward(Pass& pass, const Input& input, ops::ConstTensor stream);
  // Computes again what Backward needs, after other blocks have used the same buffers.
  void Recompute(Pass& pass);
  // Turns the gradient of the stream after this block into that of the stream before it.
  void Backward(Pass& pass, ops::Tensor stream_gradient);

 private:
  // The queries, the keys or the values.
  struct Heads {
    Projection projection;
    int count;
    // Where they start in a row of attention's input.
    int column;
    bool rotated;
    ops::Tensor scratch;
    // Both or neither.
    std::optional<RmsNorm> norm;
    ops::Tensor norm_input;
  };

  static Heads NewHeads(const std::string& prefix, char kind, const LlamaSettings& settings,
                        const LlamaScratch& scratch, const Builder& builder);
  int tokens() const { return input_.rows * input_.length; }
  // Computes the heads into rows of `stride` values.
  void Place(Pass& pass, Heads& heads, ops::Tensor rows, int stride);
  ops::Tensor Attend(Pass& pass);
  ops::Tensor AttendWithCache(Pass& pass);
  // All of the forward pass but the last product.
  void ComputeHidden(Pass& pass);

  ops::AttentionShape shape_;
  int mlp_width_;
  LlamaScratch scratch_;
  RmsNorm attention_norm_;
  std::array<Heads, 3> heads_;
  Attention attention_;
  Projection attention_out_;
  RmsNorm mlp_norm_;
  Projection gate_;
  Projection up_;
  Projection down_;

  ops::Tensor attention_input_;
  ops::Tensor qkv_;
  // The stream between attention and the perceptron.
  ops::Tensor middle_;
  ops::Tensor mlp_input_;
  ops::Tensor gate_output_;
  ops::Tensor up_output_;
  ops::Tensor hidden_;
  ops::Tensor output_;
  // Only for generation: each token's keys and values.
  ops::Tensor cache_;
  bool generates_;

  Input input_;
  ops::ConstTensor stream_;
};

}  // namespace tandem
