// Causal multi-head attention. ops::AttentionShape has the layout of its input.
#pragma once

#include "worker/nn/dropout.h"
#include "worker/nn/model.h"

namespace tandem {

class Attention {
 public:
  struct Options {
    int heads;
    // The heads of the keys and values. They divide `heads`.
    int kv_heads;
    int head_size;
    float dropout;
  };

  // The builder's rows are tokens.
  Attention(Options options, const Builder& builder)
      : dropout_(options.dropout),
        op_{.shape = {0, 0, options.heads, options.kv_heads, options.head_size},
            .y = builder.NewActivations(int64_t{options.heads} * options.head_size),
            .log_sums = builder.NewFloats(options.heads)} {}

  ops::Tensor Forward(Pass& pass, ops::ConstTensor input, int sequences, int length,
                      const int32_t* positions = nullptr) {
    op_.positions = positions;
    op_.shape.sequences = sequences;
    op_.shape.length = length;
    op_.qkv = input;
    op_.dropout = dropout_.Draw(pass);
    pass.device.Run(op_);
    return op_.y;
  }

  void Backward(Pass& pass, ops::ConstTensor gradient, ops::Tensor input_gradient) const {
    pass.device.Run(ops::AttentionBackward{op_, gradient, input_gradient});
  }

 private:
  Dropout dropout_;
  ops::Attention op_;
};

}  // namespace tandem
