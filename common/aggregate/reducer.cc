#include "common/aggregate/reducer.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "common/base/status.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {

std::vector<Push::Share> SharesOf(int rank, const Push& push) {
  if (!push.shares().empty()) return {push.shares().begin(), push.shares().end()};
  Push::Share share;
  share.set_rank(rank);
  share.set_samples(push.samples());
  return {share};
}

bool AreFinite(absl::Span<const float> values) {
  int32_t flag = 0;
  cpu::RunVectorized(ops::FlagNonFinite{values.data(), std::ssize(values), &flag});
  return flag == 0;
}

absl::Status CheckSum(absl::Span<const float> sum, int64_t round) {
  if (AreFinite(sum)) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat("the sum of the updates overflows in round ", round,
                                            "; try a lower learning rate"));
}

absl::Status Reducer::Add(int rank, int64_t samples, const Codec& codec, absl::Cord payload,
                          int64_t divisor, float coherence) {
  if (Has(rank)) return absl::OkStatus();
  if (std::min(samples, divisor) < 0 || std::max(samples, divisor) > kMostSamples)
    return Invalid("it claims ", samples, " samples");
  ASSIGN_OR_RETURN(payload, codec.FromPayload(std::move(payload), samples > 0 ? size_ : 0));
  updates_[rank] = Update{samples > 0 && divisor > 0 ? divisor : samples, samples, codec,
                          std::move(payload), coherence > 1 ? coherence : 1};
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

double Reducer::TotalSamples() const {
  double total = 0;
  for (const int64_t count : Samples()) total += static_cast<double>(count);
  return total;
}

void Reducer::AddMeanTo(float* out, float scale) { AddSumTo(out, TotalSamples(), scale); }

Reducer::Sum Reducer::TakeSum(double divisor) {
  if (divisor == 0) divisor = TotalSamples();
  double apart = 0;
  for (std::optional<Update>& update : updates_) {
    if (!update.has_value() || update->weight == 0) continue;
    const double weight = static_cast<double>(update->weight) / divisor;
    apart +=
        weight * weight * update->codec.SumOfSquares(update->payload, size_) / update->coherence;
  }
  Sum sum{std::vector<float>(size_), 1};
  AddSumTo(sum.values.data(), divisor);
  std::array<float, ops::kNormLanes> lanes;
  cpu::RunVectorized(ops::SumSquares{sum.values.data(), size_, lanes.data()});
  const double together = std::accumulate(lanes.begin(), lanes.end(), 0.0);
  if (together > apart && apart > 0) sum.coherence = together / apart;
  return sum;
}

void Reducer::AddExactMeanTo(float* out) {
  std::vector<double> sums(size_);
  std::vector<float> values;
  double total = 0;
  for (std::optional<Update>& update : updates_) {
    if (!update.has_value()) continue;
    total += static_cast<double>(update->samples);
    if (update->weight == 0) continue;
    values.assign(size_, 0);
    update->codec.DecodeAdd(update->payload, size_, 1, values.data());
    for (int i = 0; i < size_; ++i) sums[i] += static_cast<double>(update->weight) * values[i];
  }
  for (int i = 0; total > 0 && i < size_; ++i) out[i] += static_cast<float>(sums[i] / total);
  Clear();
}

void Reducer::AddSumTo(float* out, double divisor, float scale) {
  for (std::optional<Update>& update : updates_) {
    if (update.has_value() && update->weight > 0) {
      const auto weight = static_cast<float>(static_cast<double>(update->weight) / divisor);
      update->codec.DecodeAdd(update->payload, size_, scale * weight, out);
    }
  }
  Clear();
}

void Reducer::Clear() {
  std::ranges::fill(updates_, std::nullopt);
  count_ = 0;
}

}  // namespace tandem
