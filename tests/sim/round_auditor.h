// Checks each round that a simulated worker merges. Every gradient is a known constant for each
// rank and block of values, so from the samples that a reply lists, the auditor can tell exactly
// what the reply must hold: each update once, and no other.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "worker/sync/dense/dense_sync.h"

namespace tandem {

// It follows the offset and not the chunk, since a resumed job may be cut into other chunks.
inline float GradientOf(int rank, int64_t offset) {
  const int64_t block = offset / 4096;
  return static_cast<float>((1 + rank) * (1 + block % 2)) / 8;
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
    if (action != Action::kPush) return absl::OkStatus();
    pushed_ = std::exchange(unpushed_[rounds_->push().round % std::ssize(unpushed_)], 0);
    reported_ = std::exchange(unreported_, 0);
    for (const int chunk : ChunksOfRound(rounds_->plan(), rounds_->push().round))
      before_[chunk] = GlobalWeight(chunk);
    return absl::OkStatus();
  }

 private:
  const Job& job() const { return rounds_->job(); }
  int64_t OffsetOf(int chunk) const { return rounds_->plan().chunks(chunk).offset(); }
  float GlobalWeight(int chunk) const {
    return dense_->replica().global_weights()[OffsetOf(chunk)];
  }

  // What that reply must add to the model, or under BSP the gradient that it must hold.
  double Expected(const Reply& reply) const {
    double sum = 0;
    double total = 0;
    for (int rank = 0; rank < reply.samples_size(); ++rank) {
      const auto samples = static_cast<double>(reply.samples(rank));
      const double scale = job().sync().has_bsp()
                               ? 1
                               : -job().optimizer().learning_rate() * samples / job().batch_size();
      sum += samples * scale * GradientOf(rank, OffsetOf(reply.chunk()));
      total += samples;
    }
    return total > 0 ? sum / total : 0;
  }

  absl::Status CheckMerge() {
    // A joiner's first round may have ended without it.
    const bool counted = !std::exchange(joiner_, false) || pushed_ > 0;
    const RoundDecision& decision = rounds_->decision();
    for (const auto& [chunk, before] : std::exchange(before_, {})) {
      const Reply& reply = *dense_->resend_buffer().ReplyFor(chunk);
      const auto fault = [&](const char* what) {
        return absl::InternalError(
            absl::StrCat("chunk ", reply.chunk(), " of round ", reply.round(), what));
      };
      if (counted && !decision.closing() &&
          reply.samples(rounds_->rank()) != pushed_ * job().batch_size())
        return fault(" does not count this worker's steps once");
      const double got =
          job().sync().has_bsp() ? gradient_[OffsetOf(chunk)] : GlobalWeight(chunk) - before;
      if (job().push().has_raw() && !(std::abs(got - Expected(reply)) < 1e-4))
        return fault(" is not the mean of the updates that it lists");
    }
    if (counted && decision.samples(rounds_->rank()) !=
                       (decision.closing() ? 0 : reported_ * job().batch_size()))
      return absl::InternalError("the decision does not count this worker's steps once");
    int64_t examples = rounds_->progress().examples();
    for (const int64_t samples : decision.samples()) examples += samples;
    return examples == decision.examples()
               ? absl::OkStatus()
               : absl::InternalError("the job's examples do not add up");
  }

  const RoundClient* rounds_;
  DenseSync* dense_;
  const float* gradient_;
  std::vector<int64_t> unpushed_;
  int64_t unreported_ = 0;
  bool joiner_;
  // Of the round in flight: the steps in its pushes and in its report, and by chunk a global
  // weight.
  int64_t pushed_ = 0;
  int64_t reported_ = 0;
  std::map<int, float> before_;
};

}  // namespace tandem
