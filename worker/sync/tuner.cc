#include "worker/sync/tuner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

// The share of a worker's time that a round's passes over the model may take.
constexpr double kCodingShare = 0.03;
// The values kept cost as much as those passes at this many bits a parameter. A longer period saves
// none of that part, since the density rises with it.
constexpr double kEvenBits = 0.2;
// What a round's messages cost in threads that the tuner does not time. That lengthens the period
// only as far as the loss was not seen to suffer.
constexpr double kMessageSeconds = 5e-4;
constexpr double kHarmlessPeriod = 5;
constexpr int kShortestPeriod = 2;
// How many times fewer bytes than dense exchange it aims at. docs/performance.md has what that
// costs.
constexpr double kUsualRatio = 600;
// More is sent only within the first share of the time, and less where it would take over the
// second.
constexpr double kIdleShare = 0.02;
constexpr double kBusyShare = 0.5;
constexpr double kLeastDensity = 0.01;
constexpr double kFrameBytes = 50;
constexpr double kPaceMemory = 0.9;

}  // namespace

double Tuner::Recent::Add(double value) {
  values_.push_back(value);
  if (values_.size() > 5) values_.pop_front();
  std::vector<double> sorted(values_.begin(), values_.end());
  std::ranges::sort(sorted);
  return sorted[sorted.size() / 2];
}

Tuner::Tuner(const Job& job, const Plan& plan, int rank)
    : rank_(rank),
      policy_(Policy::From(job)),
      push_codec_(Codec::ForPush(job, plan.layout())),
      pull_codec_(Codec::ForPull(job, plan.layout())),
      parameters_(ParameterCount(plan.layout())),
      fragments_(Fragments(plan)),
      header_bytes_(kFrameBytes * plan.chunks_size()),
      fewest_kept_(
          static_cast<int>(Codec::kMostKept * Codec::DensityFor(parameters_, kLeastDensity))),
      paces_(plan.workers_size(), 1e-3),
      rounds_missed_(plan.workers_size()) {
  tuning_.set_reason("nothing has been measured yet");
}

double Tuner::MeanBytes(int kept) const {
  const auto bytes = [&](const Codec& own, const Codec& other) {
    return static_cast<double>((own.adjustable() ? own : other).Keeping(kept).Bytes(parameters_));
  };
  return (bytes(push_codec_, pull_codec_) + bytes(pull_codec_, push_codec_)) / 2;
}

int Tuner::KeptWithin(double bytes) const {
  return *std::ranges::partition_point(
      std::views::iota(fewest_kept_, Codec::kMostKept + 1), [&](int kept) {
        return kept < Codec::kMostKept && MeanBytes(kept + 1) + header_bytes_ <= bytes;
      });
}

int Tuner::BeforePush(int64_t steps, double seconds) {
  if (steps > 0) tuning_.set_step_seconds(step_seconds_.Add(seconds / static_cast<double>(steps)));
  sent_at_.clear();
  trips_.clear();
  bytes_up_ = bytes_down_ = 0;
  if (!chooses_density()) return 0;
  // A worker that is out of steps must not thin the replies that carry the others'.
  if (steps == 0 && kept_ > 0) return kept_;

  // All are bytes one way, in a turn of the fragments at this round's length.
  const auto turn = static_cast<double>(steps * fragments_);
  // The mean is weighted by pace, so that a slow or frozen worker does not thin the others'
  // updates.
  const double mean_pace = std::inner_product(paces_.begin(), paces_.end(), paces_.begin(), 0.0) /
                           std::reduce(paces_.begin(), paces_.end());
  const double usual =
      4 * static_cast<double>(parameters_) * turn * mean_pace / paces_[rank_] / kUsualRatio;
  const double capacity = tuning_.bytes_per_second() * turn * tuning_.step_seconds();
  double bytes = usual;
  if (capacity > 0) {
    bytes = std::clamp(usual, kIdleShare * capacity, kBusyShare * capacity);
    tuning_.set_reason(
        bytes > usual ? "the link and the codec have time to spare, so updates are denser"
        : bytes < usual
            ? "the link is slow, so updates are sparser to stay hidden"
            : absl::StrCat("the usual ", kUsualRatio, " times fewer bytes fit the link"));
  }
  kept_ = KeptWithin(bytes);
  tuning_.set_density(
      (push_codec_.adjustable() ? push_codec_ : pull_codec_).Keeping(kept_).density());
  return kept_;
}

void Tuner::OnSent(const Push& push, double now) {
  if (sent_at_.empty()) first_sent_at_ = last_back_at_ = now;
  sent_at_[push.chunk()] = now;
  bytes_up_ += static_cast<double>(push.payload().size()) + kFrameBytes;
}

void Tuner::OnReply(const Reply& reply, double now) {
  const auto sent = sent_at_.find(reply.chunk());
  if (sent == sent_at_.end() || reply.held_seconds_size() <= rank_ ||
      !(reply.held_seconds(rank_) >= 0))
    return;
  const double back = std::max(now - reply.held_seconds(rank_), sent->second);
  trips_.push_back(back - sent->second);
  last_back_at_ = std::max(last_back_at_, back);
  bytes_down_ += static_cast<double>(reply.payload().size()) + kFrameBytes;
}

std::optional<int> Tuner::AfterMerge(const RoundDecision& decision, double coding_seconds) {
  tuning_.set_coding_seconds(coding_seconds_.Add(coding_seconds));
  for (int rank = 0; rank < std::min<int64_t>(std::ssize(paces_), decision.samples_size());
       ++rank) {
    // A worker that has passed rounds brings the steps of them all.
    const auto samples = static_cast<double>(decision.samples(rank));
    if (policy_.has_quorum && samples == 0 && std::ranges::count(decision.on_time(), rank) == 0) {
      ++rounds_missed_[rank];
      continue;
    }
    const double rounds = 1 + std::exchange(rounds_missed_[rank], 0);
    const double decay = std::pow(kPaceMemory, rounds);
    paces_[rank] =
        std::max(decay * paces_[rank] + (1 - decay) / (1 - kPaceMemory) * samples / rounds, 1e-3);
  }
  // The quickest chunk shows the delay. The rest of the round's time is put down to its bytes, so
  // the rate is the link's or the codec's, whichever is slower.
  if (trips_.size() > 1) {
    const double delay = std::ranges::min(trips_);
    const double busy = std::max(last_back_at_ - first_sent_at_ - delay, 1e-6);
    tuning_.set_delay_seconds(delay_seconds_.Add(delay));
    tuning_.set_bytes_per_second(rate_.Add(std::max(bytes_up_, bytes_down_) / busy));
  }
  if (!policy_.automatic_period || tuning_.step_seconds() <= 0) return std::nullopt;

  // A slower worker takes fewer steps, so that it does not hold the round up.
  const double bits = kept_ > 0 ? 8 * MeanBytes(kept_) / static_cast<double>(parameters_) : 0;
  const double passes = passes_seconds_.Add(coding_seconds / (1 + bits / kEvenBits));
  const auto steps_for = [&](double seconds) {
    return seconds * fragments_ / (kCodingShare * tuning_.step_seconds());
  };
  const double affordable =
      std::max(steps_for(passes), std::min(steps_for(passes + kMessageSeconds), kHarmlessPeriod));
  const double period = std::clamp<double>(affordable, kShortestPeriod, 64) * paces_[rank_] /
                        std::ranges::max(paces_);
  tuning_.set_period(std::clamp(static_cast<int>(std::lround(period)), 1, policy_.max_steps));
  if (!chooses_density())
    tuning_.set_reason("rounds are as frequent as the time to encode them allows");
  return tuning_.period();
}

}  // namespace tandem
