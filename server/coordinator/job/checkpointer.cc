#include "server/coordinator/job/checkpointer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/checkpoint/checkpoint.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

constexpr double kRetrySeconds = 10;
constexpr double kPassingErrorSeconds = 120;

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
  halting_ = halting_ && !at_once_;
}

void Checkpointer::SetHalting(bool halting) {
  if (at_once_ || std::exchange(halting_, halting) == halting) return;
  Abandon();
  requested_ = true;
}

bool Checkpointer::Review(const Plan& plan) {
  if (at_once_ && !requested_) return false;
  const bool now = requested_ || halting_ || term_->now >= due_at_;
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
  order_.set_halt(halting_ || at_once_);
  order_.set_base(base_number_);
  whole_ = {};
  for (const int rank : RanksTakingPart(plan)) whole_.missing.insert(plan.workers(rank).ticket());
  for (const Plan::Owner& owner : plan.owners()) whole_.missing.insert(owner.ticket());
  model_ = whole_;
  model_is_stored_ = false;
  failing_since_.reset();
  stored_bytes_ = 0;
  share_bytes_.clear();
  return true;
}

void Checkpointer::Count(const CheckpointPiece& piece) {
  failing_since_.reset();
  stored_bytes_ += std::ssize(piece.data());
  int64_t& share = share_bytes_[piece.ticket()];
  share = std::max(share, piece.share_bytes());
}

bool Checkpointer::RetryAfterPassingError() {
  if (!failing_since_.has_value()) failing_since_ = term_->now;
  return term_->now - *failing_since_ < kPassingErrorSeconds;
}

std::string Checkpointer::DescribeProgress() const {
  if (share_bytes_.empty()) return "the round is ending";
  double total = 0;
  for (const auto& [ticket, bytes] : share_bytes_) total += static_cast<double>(bytes);
  return absl::StrFormat("%.0f of %.0f MB are stored%s", static_cast<double>(stored_bytes_) / 1e6,
                         total / 1e6, model_is_stored_ ? ", and the model is safe" : "");
}

std::optional<Manifest> Checkpointer::Add(uint64_t ticket, const Manifest& share) {
  Draft& draft = share.model_only() ? model_ : whole_;
  if (draft.missing.erase(ticket) == 0) return std::nullopt;
  draft.manifest.MergeFrom(share);
  if (!draft.missing.empty()) return std::nullopt;
  auto& workers = *draft.manifest.mutable_workers();
  std::sort(
      workers.pointer_begin(), workers.pointer_end(),
      [](const Manifest::Worker* a, const Manifest::Worker* b) { return a->rank() < b->rank(); });
  InheritTableParts(base_, base_number_, draft.manifest);
  return std::exchange(draft.manifest, {});
}

void Checkpointer::Close(const absl::StatusOr<Manifest>& stored) {
  const uint64_t number = order_.number();
  order_.Clear();
  requested_ = false;
  due_at_ = IntervalEnd();
  if (stored.ok()) {
    last_rounds_ = stored->progress().rounds();
    base_number_ = number;
    *base_.mutable_table_parts() = stored->table_parts();
    return;
  }
  if (absl::IsDataLoss(stored.status())) base_number_ = 0;
  rest_until_ = term_->now + kRetrySeconds;
  if (std::isfinite(due_at_)) due_at_ = std::min(due_at_, term_->now + 6 * kRetrySeconds);
}

}  // namespace tandem
