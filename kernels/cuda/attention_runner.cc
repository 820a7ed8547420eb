#include "kernels/cuda/attention_runner.h"

#include <algorithm>
#include <type_traits>

#include "kernels/cuda/launch.h"

namespace tandem::cuda {
namespace {

// Blockwise attention takes this many queries at a time, of as many units as fit in its scratch
// space.
constexpr int kBlock = 128;
constexpr int64_t kScratchFloats = 64 << 20;

struct SdpaLibrary : FunctionTable {
  TANDEM_FUNCTION(TandemNewSdpa);
};

}  // namespace

Sdpa* AttentionRunner::FusedKernelsFor(const ops::Attention& op) {
  const ops::AttentionShape& s = op.shape;
  if (op.qkv.type != ops::DType::kBf16 || !ops::AreVectors(s.head_size, op.qkv, op.y) ||
      s.length == 1) {
    return nullptr;
  }
  const std::tuple key(s.sequences, s.length, s.heads, s.kv_heads, s.head_size, op.dropout.rate);
  if (const auto found = fused_.find(key); found != fused_.end()) return found->second.get();
  if (!cudnn_->Start()) return nullptr;
  const absl::StatusOr<SdpaLibrary> library = LoadFunctions<SdpaLibrary>(Library::kSdpa);
  context_->Refuse(library.status());
  if (!library.ok()) return nullptr;
  fused_[key].reset(library->TandemNewSdpa(cudnn_->get(), s, op.dropout.rate));
  return fused_[key].get();
}

template <typename Op>
void AttentionRunner::Attend(const Op& op, const ops::Attention& forward) {
  Sdpa* fused = FusedKernelsFor(forward);
  if (fused == nullptr) return AttendInBlocks(op, forward.shape);
  void* workspace = context_->Reserve<char>(Space::kWorkspace, fused->workspace_bytes());
  // The seed and the offset, each aligned to 16 bytes.
  auto* generator = context_->Reserve<int64_t>(Space::kAttention, 4);
  if (!context_->ok()) return;
  if (forward.dropout.rate > 0) {
    context_->Launch(ops::Fill{reinterpret_cast<float*>(generator + 2), 2, 0});
    Launch(WriteSeed{forward.dropout, generator}, context_->stream());
    context_->Check(cudaGetLastError(), "launching a kernel");
  }
  if (const absl::Status status = fused->Run(op, {workspace, generator, generator + 2});
      !status.ok())
    context_->Fail("computing attention", status.message(), /*lasting=*/true);
}

template <typename Op>
void AttentionRunner::AttendInBlocks(const Op& op, const ops::AttentionShape& shape) {
  const auto run = [this]<typename Step>(const Step& step) {
    if constexpr (std::is_same_v<Step, ops::BatchedGemm>) {
      multiplier_->Run(step);
    } else if (context_->ok()) {
      Launch(step, context_->stream());
      context_->Check(cudaGetLastError(), "launching a kernel");
    }
  };
  using Blockwise = ops::BlockwiseAttention<decltype(run)>;
  const int64_t each = Blockwise::ScratchSize(shape, kBlock);
  // A batch of products has at most 65,535.
  const int64_t at_once =
      std::clamp<int64_t>(kScratchFloats / each, 1, std::min<int64_t>(shape.Units(), 32768));
  auto* scratch = context_->Reserve<float>(Space::kAttention, at_once * each);
  for (int64_t first = 0; first < shape.Units() && context_->ok(); first += at_once) {
    const auto count = static_cast<int>(std::min(at_once, shape.Units() - first));
    Blockwise({shape, first, count}, kBlock, scratch, run)(op);
  }
}

template void AttentionRunner::Attend(const ops::Attention&, const ops::Attention&);
template void AttentionRunner::Attend(const ops::AttentionBackward&, const ops::Attention&);

}  // namespace tandem::cuda
