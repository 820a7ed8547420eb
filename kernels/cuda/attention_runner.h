// Runs attention: in bf16 on cuDNN's fused kernels, and in fp32, or where cuDNN has none for the
// shape, as kernels/ops/blockwise_attention.h says. Not thread-safe.
#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "kernels/cuda/context.h"
#include "kernels/cuda/cudnn_handle.h"
#include "kernels/cuda/multiplier.h"
#include "kernels/cuda/sdpa.h"

namespace tandem::cuda {

class AttentionRunner {
 public:
  AttentionRunner(Context* context, CudnnHandle* cudnn, Multiplier* multiplier)
      : context_(context), cudnn_(cudnn), multiplier_(multiplier) {}

  void Run(const ops::Attention& op) { Attend(op, op); }
  void Run(const ops::AttentionBackward& op) { Attend(op, op.forward); }

 private:
  template <typename Op>
  void Attend(const Op& op, const ops::Attention& forward);
  template <typename Op>
  void AttendInBlocks(const Op& op, const ops::AttentionShape& shape);
  // Both passes of a shape get the same answer, since the two ways draw different dropout masks.
  Sdpa* FusedKernelsFor(const ops::Attention& op);
  template <typename Op>
  void AttendFused(Sdpa& fused, const Op& op, const ops::Attention& forward, int part);

  Context* context_;
  CudnnHandle* cudnn_;
  Multiplier* multiplier_;
  // By shape, dropout and whether there are documents. Null where cuDNN has no kernels.
  std::map<std::tuple<int, int, int, int, int, float, bool>, std::unique_ptr<Sdpa>> fused_;
};

}  // namespace tandem::cuda
