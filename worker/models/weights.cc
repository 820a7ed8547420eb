#include "worker/models/weights.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "kernels/transfer.h"

namespace tandem {
namespace {

// Hugging Face saves GPT-2 with this before its names, or without.
constexpr std::string_view kGptPrefix = "transformer.";

constexpr char kHead[] = "lm_head.weight";

bool IsEmbedding(std::string_view name) {
  return name == "transformer.wte.weight" || name == "model.embed_tokens.weight";
}

// Counters, masks and frequencies that PyTorch's files may hold.
bool IsRedundant(std::string_view name) {
  return name.ends_with(".num_batches_tracked") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias") || name.ends_with(".rotary_emb.inv_freq");
}

// A shorter context takes the first positions.
bool Fits(const Layout::Tensor& tensor, const std::vector<int64_t>& stored) {
  if (tensor.name().ends_with("wpe.weight") && stored.size() == 2) {
    return stored[0] >= tensor.shape(0) && stored[1] == tensor.shape(1);
  }
  return std::ranges::equal(stored, tensor.shape());
}

// The model uses its embedding as its output layer, so a file's own output layer must be a copy.
absl::Status CheckTiedHead(const SafetensorsFile& file, const std::string& name,
                           const std::vector<float>& embedding) {
  ASSIGN_OR_RETURN(const std::vector<float> head, file.Read(kHead));
  if (head == embedding) return absl::OkStatus();
  return Invalid(file.path.string(), ": the tensor ", kHead, " differs from ", name,
                 ", and the model uses one tensor for both; to train on without the file's "
                 "output layer, add --set init_skip=lm_head");
}

}  // namespace

WeightSink CopyingTo(Device& device, float* weights) {
  return [&device, weights](int64_t offset, absl::Span<const float> values) {
    return CopyToDevice(device, weights + offset, values.data(), values.size() * sizeof(float));
  };
}

absl::Status DrawWeights(const Layout& layout, uint64_t seed, const WeightSink& sink) {
  const int64_t count = ValueCount(layout);
  std::vector<float> values;
  for (int64_t offset = 0; offset < count; offset += std::ssize(values)) {
    values.resize(std::min<int64_t>(count - offset, 1 << 20));
    FillFirstValues(layout, seed, offset, absl::MakeSpan(values));
    RETURN_IF_ERROR(sink(offset, values));
  }
  return absl::OkStatus();
}

absl::Status LoadWeights(const Layout& layout, const SafetensorsFile& file,
                         absl::Span<const std::string> skip, const WeightSink& sink) {
  const auto is_skipped = [&](std::string_view name) {
    return std::ranges::any_of(skip, [&](std::string_view prefix) {
      return absl::StripPrefix(name, kGptPrefix).starts_with(absl::StripPrefix(prefix, kGptPrefix));
    });
  };
  constexpr char kAdvice[] = "; change the model to match, or leave the tensor out with init_skip";
  const std::vector<int64_t> offsets = TensorOffsets(layout);
  const bool tied = std::ranges::count(layout.tensors(), kHead, &Layout::Tensor::name) == 0;
  std::set<std::string> used;
  for (int i = 0; i < layout.tensors_size(); ++i) {
    const Layout::Tensor& tensor = layout.tensors(i);
    const bool is_embedding = tied && IsEmbedding(tensor.name());
    // The file's output layer is loaded, or skipped, as the embedding.
    if (is_embedding) used.insert(kHead);
    if (is_skipped(tensor.name())) continue;
    const std::string name(file.tensors.contains(tensor.name())
                               ? tensor.name()
                               : absl::StripPrefix(tensor.name(), kGptPrefix));
    const auto found = file.tensors.find(name);
    if (found == file.tensors.end())
      return Invalid(file.path.string(), " has no tensor ", tensor.name(), kAdvice);
    if (!Fits(tensor, found->second.shape)) {
      return Invalid(file.path.string(), ": the tensor ", name, " is ",
                     absl::StrJoin(found->second.shape, " x "), " and the model's is ",
                     absl::StrJoin(tensor.shape(), " x "), kAdvice);
    }
    ASSIGN_OR_RETURN(const std::vector<float> values, file.Read(name));
    if (is_embedding && file.tensors.contains(kHead) && !is_skipped(kHead))
      RETURN_IF_ERROR(CheckTiedHead(file, tensor.name(), values));
    RETURN_IF_ERROR(sink(offsets[i], absl::MakeConstSpan(values).first(TensorSize(tensor))));
    used.insert(name);
  }
  for (const auto& [name, tensor] : file.tensors) {
    if (used.contains(name) || is_skipped(name) || IsRedundant(name)) continue;
    return Invalid(file.path.string(), " has a tensor ", absl::CEscape(name),
                   " that the model lacks", kAdvice);
  }
  return absl::OkStatus();
}

absl::Status LoadFrozenWeights(const FrozenWeights& frozen, const SafetensorsFile& file,
                               Device& device) {
  // With nothing to skip, the sink gets each tensor in turn.
  auto next = frozen.values.begin();
  return LoadWeights(frozen.layout, file, {}, [&](int64_t, absl::Span<const float> values) {
    const ops::Tensor to = *next++;
    if (to.type == ops::DType::kFp32) return CopyingTo(device, to.As<float>())(0, values);
    std::vector<uint16_t> rounded(values.size());
    std::ranges::transform(values, rounded.begin(), [](float x) { return ops::ToBf16(x); });
    return CopyToDevice(device, to.data, rounded.data(), rounded.size() * sizeof(uint16_t));
  });
}

ops::DType FrozenTypeOf(const SafetensorsFile& file) {
  const bool bf16 = std::ranges::all_of(file.tensors, [](const auto& entry) {
    return entry.second.shape.size() < 2 || entry.second.type == "BF16";
  });
  return bf16 ? ops::DType::kBf16 : ops::DType::kFp32;
}

}  // namespace tandem
