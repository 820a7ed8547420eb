#include "common/aggregate/quorum.h"

#include <algorithm>
#include <utility>

namespace tandem {
namespace {

// A time after the quorum: a multiple of the usual time to a quorum, plus some seconds for the
// operating system's scheduling.
struct Allowance {
  double Given(double usual_seconds) const { return factor * usual_seconds + seconds; }

  double factor;
  double seconds;
};
constexpr Allowance kPrompt{1.5, 0.01};
constexpr Allowance kGrace{3, 0.05};

constexpr double kSamplesDecay = 0.9;
// The newest value's part in the means of times and of tardiness.
constexpr double kNewestPart = 0.2;
constexpr int64_t kRoundsTimed = 16;

}  // namespace

void Quorum::Regroup(const Plan& plan, const std::vector<int>& ranks) {
  ranks_ = ranks;
  workers_.resize(plan.workers_size());
  for (const int rank : ranks) {
    Worker& worker = workers_[rank];
    if (worker.ticket != plan.workers(rank).ticket()) worker = {plan.workers(rank).ticket()};
    worker.passed = -1;
  }
  round_ = -1;
  slots_.clear();
  closed_at_.reset();
  seconds_to_quorum_.reset();
  quorum_times_.clear();
}

void Quorum::Open(int64_t round) {
  if (round <= round_) return;
  if (const std::optional<double> seconds = std::exchange(seconds_to_quorum_, std::nullopt);
      seconds.has_value() && !first_round_) {
    // A pause for an evaluation or a checkpoint must not raise the mean by much.
    const double usual = usual_seconds_.value_or(*seconds);
    usual_seconds_ =
        usual + kNewestPart * (std::min(*seconds, kPrompt.Given(usual) + usual) - usual);
  }
  largest_weight_ = 0;
  for (const int rank : ranks_) {
    Worker& worker = workers_[rank];
    worker.weight = kSamplesDecay * worker.weight + std::exchange(worker.fresh, 0);
    largest_weight_ = std::max(largest_weight_, worker.weight);
  }
  round_ = round;
  slots_.clear();
  first_round_ = !closed_at_.has_value();
  opened_at_ = closed_at_;
  quorum_times_.erase(quorum_times_.begin(), quorum_times_.lower_bound(round - kRoundsTimed));
}

Quorum::Slot& Quorum::SlotOf(int index) {
  Slot& slot = slots_[index];
  slot.samples.resize(workers_.size(), -1);
  return slot;
}

double Quorum::PartOfAllowance(const Worker& worker) const {
  return (worker.weight + 1) / (largest_weight_ + 1);
}

bool Quorum::IsPrompt(const Worker& worker, int64_t round, double now) const {
  const auto quorum = quorum_times_.find(round);
  if (quorum == quorum_times_.end()) return round == round_;
  return now - quorum->second <= PartOfAllowance(worker) * kPrompt.Given(UsualSeconds());
}

void Quorum::OnArrival(int slot, int rank, int64_t round, int64_t samples, bool awaits_all,
                       double now) {
  if (Worker& worker = workers_[rank]; round > worker.arrived) {
    const bool prompt = IsPrompt(worker, round, now);
    worker.arrived = round;
    worker.present = true;
    worker.fresh += static_cast<double>(samples);
    worker.missed = worker.missed && !prompt;
    worker.tardiness += kNewestPart * ((prompt ? 0 : 1) - worker.tardiness);
  }
  if (round != round_) return;
  opened_at_ = opened_at_.value_or(now);
  Slot& open = SlotOf(slot);
  open.samples[rank] = samples;
  open.awaits_all = open.awaits_all || awaits_all;
}

// Workers that are in with no samples count on neither side, so they close no round by themselves.
bool Quorum::HasQuorum(const Slot& slot) const {
  if (share_ == 0) return std::ranges::max(slot.samples) >= 0;
  double in = 0;
  double missing = 0;
  for (const int rank : ranks_) {
    const double weight = workers_[rank].weight + 1;
    if (slot.samples[rank] > 0) in += weight;
    if (!IsIn(slot, rank) && workers_[rank].present) missing += weight;
  }
  return in > 0 && in >= share_ * (in + missing);
}

bool Quorum::TryClose(int index, bool awaits_all, double now) {
  Slot& slot = SlotOf(index);
  if (!slot.quorum_at.has_value() && HasQuorum(slot)) {
    slot.quorum_at = now;
    seconds_to_quorum_ = now - opened_at_.value_or(now);
    quorum_times_.try_emplace(round_, now);
  }
  const bool needs_all = awaits_all || slot.awaits_all || !slot.quorum_at.has_value();
  const auto holds_up = [&](int rank) {
    return !IsIn(slot, rank) && (needs_all || workers_[rank].IsAwaited());
  };
  const auto has_time = [&](int rank) {
    return needs_all || now < slot.quorum_at.value_or(now) +
                                  PartOfAllowance(workers_[rank]) * kGrace.Given(UsualSeconds());
  };
  if (std::ranges::any_of(ranks_, [&](int rank) { return holds_up(rank) && has_time(rank); }))
    return false;
  for (const int rank : ranks_) workers_[rank].missed = workers_[rank].missed || holds_up(rank);
  closed_at_ = now;
  return true;
}

}  // namespace tandem
