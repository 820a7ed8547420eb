#include "common/sync/reducer.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {

absl::Status Reducer::Add(int rank, int64_t samples, const Codec& codec, absl::Cord payload) {
  if (Has(rank)) return absl::OkStatus();
  if (samples < 0 || samples > kMostSamples) return Invalid("it claims ", samples, " samples");
  ASSIGN_OR_RETURN(payload, codec.FromPayload(std::move(payload), samples > 0 ? size_ : 0));
  updates_[rank] = Update{samples, samples, codec, std::move(payload)};
  ++count_;
  return absl::OkStatus();
}

void Reducer::Share(int sender, int rank, int64_t samples) {
  if (!Has(rank)) {
    updates_[rank] = Update{0, 0, updates_[sender]->codec, {}};
    ++count_;
  }
  updates_[rank]->samples = samples;
}

int64_t Reducer::HeldBytes(int rank) const {
  const std::optional<Update>& update = updates_[rank];
  return update.has_value() ? static_cast<int64_t>(update->payload.size()) : 0;
}

std::vector<int64_t> Reducer::Samples() const {
  std::vector<int64_t> samples;
  for (const std::optional<Update>& update : updates_)
    samples.push_back(update.has_value() ? update->samples : 0);
  return samples;
}

void Reducer::AddMeanTo(float* out, float scale) {
  double total = 0;
  for (const int64_t count : Samples()) total += static_cast<double>(count);
  for (std::optional<Update>& update : updates_) {
    if (update.has_value() && update->weight > 0) {
      const auto weight = static_cast<float>(static_cast<double>(update->weight) / total);
      cpu::RunVectorized(
          update->codec.DecodeAdd(BytesOf(update->payload), size_, scale * weight, out));
    }
  }
  Clear();
}

void Reducer::Clear() {
  std::ranges::fill(updates_, std::nullopt);
  count_ = 0;
}

}  // namespace tandem
