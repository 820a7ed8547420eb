#include "server/coordinator/checkpointer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/sync/plan.h"

namespace tandem {
namespace {

constexpr double kRetrySeconds = 10;

}  // namespace

Checkpointer::Checkpointer(CheckpointConfig config, Term* term, int64_t rounds)
    : config_(std::move(config)), term_(term), last_rounds_(rounds), due_at_(IntervalEnd()) {}

double Checkpointer::IntervalEnd() const {
  return config_.every_seconds() > 0 ? term_->now + config_.every_seconds() : INFINITY;
}

void Checkpointer::Request(bool at_once) {
  if (at_once) Abandon();
  requested_ = true;
  at_once_ = at_once_ || at_once;
}

bool Checkpointer::Review(const Plan& plan) {
  if (at_once_ && !requested_) return false;
  const bool now = requested_ || term_->now >= due_at_;
  if (open()) {
    if (!now || order_.rounds() == 0) return false;
    order_.set_rounds(0);
    return true;
  }
  const int64_t every = config_.every_rounds();
  if (!now && (every == 0 || term_->now < rest_until_)) return false;
  order_.set_number(term_->NextNumber());
  order_.set_rounds(now ? 0 : (last_rounds_ / every + 1) * every);
  order_.set_at_once(at_once_);
  manifest_.Clear();
  missing_.clear();
  for (const int rank : RanksTakingPart(plan)) missing_.insert(plan.workers(rank).ticket());
  for (const Plan::Owner& owner : plan.owners()) missing_.insert(owner.ticket());
  return true;
}

std::optional<Manifest> Checkpointer::Add(uint64_t ticket, const Manifest& share) {
  if (missing_.erase(ticket) == 0) return std::nullopt;
  manifest_.MergeFrom(share);
  if (!missing_.empty()) return std::nullopt;
  std::sort(
      manifest_.mutable_workers()->pointer_begin(), manifest_.mutable_workers()->pointer_end(),
      [](const Manifest::Worker* a, const Manifest::Worker* b) { return a->rank() < b->rank(); });
  return std::exchange(manifest_, {});
}

void Checkpointer::Close(std::optional<int64_t> rounds) {
  order_.Clear();
  requested_ = false;
  last_rounds_ = rounds.value_or(last_rounds_);
  due_at_ = IntervalEnd();
  if (rounds.has_value()) return;
  rest_until_ = term_->now + kRetrySeconds;
  if (std::isfinite(due_at_)) due_at_ = std::min(due_at_, term_->now + 6 * kRetrySeconds);
}

}  // namespace tandem
