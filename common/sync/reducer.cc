#include "common/sync/reducer.h"

#include <utility>

#include "common/base/status.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {
namespace {

absl::Span<const uint8_t> Flatten(absl::Cord& payload) {
  const std::string_view flat = payload.Flatten();
  return {reinterpret_cast<const uint8_t*>(flat.data()), flat.size()};
}

}  // namespace

absl::Status Reducer::Add(int rank, int64_t samples, absl::Cord payload) {
  if (Has(rank)) return absl::OkStatus();
  if (samples < 0 || samples > kMostSamples) return Invalid("it claims ", samples, " samples");
  RETURN_IF_ERROR(codec_.Validate(Flatten(payload), samples > 0 ? size_ : 0));
  updates_[rank] = Update{samples, std::move(payload)};
  ++count_;
  return absl::OkStatus();
}

int64_t Reducer::HeldBytes(int rank) const {
  const std::optional<Update>& update = updates_[rank];
  return update.has_value() ? static_cast<int64_t>(update->payload.size()) : 0;
}

std::vector<int64_t> Reducer::AddMeanTo(float* out) {
  std::vector<int64_t> samples;
  double total = 0;
  for (const std::optional<Update>& update : updates_) {
    samples.push_back(update.has_value() ? update->samples : 0);
    total += static_cast<double>(samples.back());
  }
  for (std::optional<Update>& update : updates_) {
    if (update.has_value() && update->samples > 0) {
      const auto weight = static_cast<float>(static_cast<double>(update->samples) / total);
      cpu::RunVectorized(codec_.DecodeAdd(Flatten(update->payload).data(), size_, weight, out));
    }
    update.reset();
  }
  count_ = 0;
  return samples;
}

}  // namespace tandem
