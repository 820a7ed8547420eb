// Checks each round that a simulated worker merges. Every gradient is a known constant for each
// rank and block of values, so from the samples that a reply lists, the auditor can tell exactly
// what the reply must hold: each update once, and no other. Each of this worker's own updates must
// be listed once before it pushes the next, and each leased batch must be counted once.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/aggregate/quorum.h"
#include "common/base/status.h"
#include "kernels/ops/vector.h"
#include "worker/sync/dense/dense_sync.h"

namespace tandem {

// It follows the offset and not the chunk, since a resumed job may be cut into other chunks. The
// factors of four runs have an odd sum under any signs, so an update's sketch is not mere rounding.
inline float GradientOf(int rank, int64_t offset) {
  const int64_t run = offset / ops::kValuesPerSign;
  return static_cast<float>((1 + rank % 7) * (run % 4 == 0 ? 1 : 2)) / 8;
}

// It comes after the DenseSync in the Trainer's list.
class RoundAuditor final : public ParameterSync {
 public:
  RoundAuditor(const RoundClient* rounds, DenseSync* dense, const float* gradient)
      : rounds_(rounds),
        dense_(dense),
        gradient_(gradient),
        unpushed_(Fragments(rounds->plan())),
        joiner_(rounds->plan().workers(rounds->rank()).standing() == Plan::Worker::JOINER) {}

  // By fragment: the steps that are yet to be pushed.
  std::vector<int64_t>& unpushed() { return unpushed_; }
  void OnSteps(int64_t steps) {
    for (int64_t& count : unpushed_) count += steps;
    unreported_ += steps;
  }

  Channels channels() const override { return {}; }
  absl::Status Receive(StreamId /*stream*/, const OwnerFrame& /*frame*/) override {
    return absl::InternalError("the auditor has no channel");
  }
  absl::Status Regroup() override { return absl::OkStatus(); }
  void Observe(Action /*next*/) override {}
  std::string WaitingFor(Action /*next*/) const override { return ""; }

  absl::Status Perform(Action action) override {
    if (action == Action::kMerge) return CheckMerge();
    if (action == Action::kPush) RETURN_IF_ERROR(NotePush());
    if (action != Action::kPush && action != Action::kPass) return absl::OkStatus();
    for (const int chunk : ChunksOfRound(rounds_->plan(), rounds_->progress().rounds()))
      before_[chunk] = GlobalWeight(chunk);
    return absl::OkStatus();
  }

 private:
  const Job& job() const { return rounds_->job(); }
  int64_t OffsetOf(int chunk) const { return rounds_->plan().chunks(chunk).offset(); }
  float GlobalWeight(int chunk) const {
    return dense_->replica().global_weights()[OffsetOf(chunk)];
  }

  absl::Status NotePush() {
    if (!unlisted_.empty()) return absl::InternalError("an update was never counted");
    const RoundClient::RoundPush& push = rounds_->push();
    const int64_t fragment = push.round % std::ssize(unpushed_);
    const int64_t steps = std::exchange(unpushed_[fragment], 0);
    const int64_t examples = steps * job().batch_size();
    const int64_t aged_steps = steps + std::exchange(ages_[fragment], 0);
    pushed_round_ = push.round;
    const int64_t reported = std::exchange(unreported_, 0) * job().batch_size();
    // With no quorum, a joiner's first round may have ended without it.
    if ((std::exchange(joiner_, false) && examples == 0) || rounds_->closing())
      return absl::OkStatus();
    if (reported > 0) unlisted_[kReportsSlot] = reported;
    for (const int chunk : ChunksOfRound(rounds_->plan(), push.round)) {
      if (examples > 0) unlisted_[chunk] = (examples * steps + aged_steps - 1) / aged_steps;
    }
    return absl::OkStatus();
  }

  // What that reply must add to the model, or under BSP the gradient that it must hold.
  double Expected(const Reply& reply) const {
    const auto update = [&](int rank, int64_t samples) {
      const double steps = static_cast<double>(samples) / job().batch_size();
      return (job().sync().has_bsp() ? 1 : -job().optimizer().learning_rate() * steps) *
             GradientOf(rank, OffsetOf(reply.chunk()));
    };
    double sum = 0;
    double total = 0;
    for (int rank = 0; rank < reply.samples_size(); ++rank) {
      sum += static_cast<double>(reply.samples(rank)) * update(rank, reply.samples(rank));
      total += static_cast<double>(reply.samples(rank));
    }
    double expected = total > 0 ? sum / total : 0;
    for (const LateUpdate& late : reply.late())
      expected += late.weight() * update(late.rank(), late.samples());
    return expected;
  }

  // Whether a slot lists this worker's last update with the right samples, or does not list it.
  template <typename Outcome>
  bool ListsOnce(int slot, const Outcome& outcome) {
    const int rank = rounds_->rank();
    int64_t listed = outcome.round() == pushed_round_ ? outcome.samples(rank) : 0;
    for (const LateUpdate& late : outcome.late()) {
      if (late.rank() != rank) continue;
      if (outcome.round() == pushed_round_) return false;
      listed += late.samples();
    }
    if (listed == 0) return rounds_->has_quorum() || !unlisted_.contains(slot);
    const auto pushed = unlisted_.extract(slot);
    return !pushed.empty() && pushed.mapped() == listed;
  }

  absl::Status CheckMerge() {
    const RoundDecision& decision = rounds_->decision();
    const int64_t round = decision.round();
    if (const int64_t fragment = round % std::ssize(unpushed_); rounds_->passing())
      ages_[fragment] += unpushed_[fragment];
    // A joiner's first rounds may list an earlier worker of its rank.
    const bool checks_own = !decision.closing() && (has_pushed_steps_ |= !unlisted_.empty());
    for (const auto& [chunk, before] : std::exchange(before_, {})) {
      const Reply& reply = *dense_->resend_buffer().ReplyFor(round, chunk);
      const auto fault = [&](const std::string& what) {
        return absl::InternalError(
            absl::StrCat("chunk ", reply.chunk(), " of round ", round, what));
      };
      if (checks_own && !ListsOnce(chunk, reply))
        return fault(" does not count this worker's steps once");
      const double got =
          job().sync().has_bsp() ? gradient_[OffsetOf(chunk)] : GlobalWeight(chunk) - before;
      if (job().push().has_raw() && !(std::abs(got - Expected(reply)) < 1e-4)) {
        Reply listed = reply;
        listed.clear_payload();
        return fault(absl::StrCat(" adds ", got,
                                  ", and not the mean of the updates that it lists, ",
                                  Expected(reply), ": ", listed.ShortDebugString()));
      }
    }
    if (checks_own && !ListsOnce(kReportsSlot, decision))
      return absl::InternalError("the decision does not count this worker's steps once");
    int64_t examples = rounds_->progress().examples();
    for (const int64_t samples : decision.samples()) examples += samples;
    if (examples != decision.examples())
      return absl::InternalError("the job's examples do not add up");
    if (rounds_->has_quorum() &&
        BatchSet::Parse(decision.counted_batches()).value().size() * job().batch_size() != examples)
      return absl::InternalError("a batch is counted twice");
    return decision.has_last_round() && round == decision.last_round() && !unlisted_.empty()
               ? absl::InternalError("the job ends with an update in flight")
               : absl::OkStatus();
  }

  const RoundClient* rounds_;
  DenseSync* dense_;
  const float* gradient_;
  std::vector<int64_t> unpushed_;
  int64_t unreported_ = 0;
  bool joiner_;
  bool has_pushed_steps_ = false;
  // By fragment: the rounds that it has passed since each unpushed step, summed.
  std::map<int64_t, int64_t> ages_;
  // Of its last update: the round, and by slot the samples that are yet to be listed.
  int64_t pushed_round_ = -1;
  std::map<int, int64_t> unlisted_;
  // Of the round in flight: by chunk, a global weight.
  std::map<int, float> before_;
};

}  // namespace tandem
