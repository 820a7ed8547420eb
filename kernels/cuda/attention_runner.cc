#include "kernels/cuda/attention_runner.h"

#include <algorithm>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/launch.h"

namespace tandem::cuda {
namespace {

// Blockwise attention takes this many queries at a time, of as many units as fit in its scratch
// space.
constexpr int kBlock = 128;
constexpr int64_t kScratchFloats = 64 << 20;

// cuDNN's repeatable backward pass keeps a bf16 for each query and key. So it gets only as many
// sequences at a time as keep that within the first bound, and none if one exceeds the second.
constexpr int64_t kUsualFusedBytes = int64_t{1} << 29;
constexpr int64_t kMostFusedBytes = int64_t{1} << 32;

int64_t FusedBytes(const ops::AttentionShape& s) { return 2 * s.Tokens() * s.heads * s.length; }

// The shape of equal parts of the sequences, each of which cuDNN takes at once.
ops::AttentionShape FusedPartOf(const ops::AttentionShape& whole) {
  ops::AttentionShape part = whole;
  while (part.sequences > 1 &&
         (FusedBytes(part) > kUsualFusedBytes || whole.sequences % part.sequences != 0))
    --part.sequences;
  return part;
}

// The op on the sequences of that shape which start at token `first`.
ops::Attention PartOf(const ops::Attention& op, const ops::AttentionShape& s, int64_t first) {
  return {s,
          op.qkv + first * s.InputWidth(),
          op.y + first * s.OutputWidth(),
          op.log_sums + first * s.heads,
          op.dropout,
          op.positions != nullptr ? op.positions + first : nullptr};
}
ops::AttentionBackward PartOf(const ops::AttentionBackward& op, const ops::AttentionShape& s,
                              int64_t first) {
  return {PartOf(op.forward, s, first), op.dy + first * s.OutputWidth(),
          op.dqkv + first * s.InputWidth()};
}

struct SdpaLibrary : FunctionTable {
  TANDEM_FUNCTION(TandemNewSdpa);
};

}  // namespace

Sdpa* AttentionRunner::FusedKernelsFor(const ops::Attention& op) {
  const ops::AttentionShape s = FusedPartOf(op.shape);
  if (op.qkv.type != ops::DType::kBf16 || !ops::AreVectors(s.head_size, op.qkv, op.y) ||
      s.length == 1)
    return nullptr;
  const bool documents = op.positions != nullptr;
  const std::tuple key(s.sequences, s.length, s.heads, s.kv_heads, s.head_size, op.dropout.rate,
                       documents);
  if (const auto found = fused_.find(key); found != fused_.end()) return found->second.get();
  if (!cudnn_->Start()) return nullptr;
  const absl::StatusOr<SdpaLibrary> library = LoadFunctions<SdpaLibrary>(Library::kSdpa);
  context_->Refuse(library.status());
  if (!library.ok()) return nullptr;
  absl::StatusOr<std::unique_ptr<Sdpa>> made = absl::OutOfRangeError("cuDNN would need over 4 GiB");
  if (FusedBytes(s) <= kMostFusedBytes)
    library->TandemNewSdpa(cudnn_->get(), s, op.dropout.rate, documents, &made);
  if (!made.ok()) {
    context_->WarnOfSlowPath(absl::StrCat("attention over ", s.length, documents ? " packed" : "",
                                          " tokens with heads of ", s.head_size),
                             made.status().message());
  }
  return (fused_[key] = std::move(made).value_or(nullptr)).get();
}

template <typename Op>
void AttentionRunner::Attend(const Op& op, const ops::Attention& forward) {
  Sdpa* fused = FusedKernelsFor(forward);
  if (fused == nullptr) return AttendInBlocks(op, forward.shape);
  const ops::AttentionShape shape = FusedPartOf(forward.shape);
  for (int part = 0; part < forward.shape.sequences / shape.sequences; ++part) {
    const int64_t first = part * shape.Tokens();
    AttendFused(*fused, PartOf(op, shape, first), PartOf(forward, shape, first), part);
  }
}

template <typename Op>
void AttentionRunner::AttendFused(Sdpa& fused, const Op& op, const ops::Attention& forward,
                                  int part) {
  void* workspace = context_->Reserve<char>(Space::kWorkspace, fused.workspace_bytes());
  // The seed and the offset, each aligned to 16 bytes.
  auto* generator = context_->Reserve<int64_t>(Space::kAttention, 4);
  const ops::AttentionShape& s = forward.shape;
  const bool documents = forward.positions != nullptr;
  auto* bias =
      context_->Reserve<ops::Bf16>(Space::kAttentionBias, documents ? s.Tokens() * s.length : 0);
  if (!context_->ok()) return;
  if (documents) {
    context_->LaunchWith(WriteDocumentBias{forward.positions, s.Tokens(), s.length, bias},
                         context_->stream());
  }
  if (forward.dropout.rate > 0) {
    context_->Launch(ops::Fill{reinterpret_cast<float*>(generator + 2), 2, 0});
    context_->LaunchWith(WriteSeed{forward.dropout, part, generator}, context_->stream());
  }
  if (const absl::Status status = fused.Run(op, {workspace, generator, generator + 2, bias});
      !status.ok())
    context_->Fail("computing attention", status.message(), /*lasting=*/true);
}

template <typename Op>
void AttentionRunner::AttendInBlocks(const Op& op, const ops::AttentionShape& shape) {
  const auto run = [this]<typename Step>(const Step& step) {
    if constexpr (std::is_same_v<Step, ops::BatchedGemm>) {
      multiplier_->Run(step);
    } else {
      context_->LaunchWith(step, context_->stream());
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
