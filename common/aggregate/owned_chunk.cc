#include "common/aggregate/owned_chunk.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {

OwnedChunk::Rules::Rules(const Job& job, const Plan& plan)
    : policy(Policy::From(job)),
      batch_size(job.batch_size()),
      outer_momentum(static_cast<float>(job.sync().outer().momentum())),
      push_codec(Codec::ForPush(job, ParameterCount(plan.layout()))),
      pull_codec(Codec::ForPull(job, ParameterCount(plan.layout()))),
      pull_seed(SeedFor(job, Draw::kPull)),
      first_values_seed(SeedFor(job, Draw::kFirstValues)),
      holds_model(OwnersHoldModel(job, plan)) {}

int64_t OwnedChunk::Floats(const Rules& rules, const Plan::Chunk& place) {
  return int64_t{place.size()} *
         (1 + (rules.holds_model ? 1 : 0) + (rules.outer_momentum > 0 ? 1 : 0));
}

OwnedChunk::OwnedChunk(const Rules* rules, const Plan& plan, int index,
                       std::shared_ptr<float> memory)
    : rules_(rules),
      index_(index),
      place_(plan.chunks(index)),
      memory_(std::move(memory)),
      pull_residual_(memory_.get(), place_.size()),
      global_weights_(pull_residual_.end(), rules->holds_model ? place_.size() : 0),
      velocity_(global_weights_.end(), rules->outer_momentum > 0 ? place_.size() : 0),
      reducer_(0, 0, 0) {
  FillFirstValues(plan.layout(), rules->first_values_seed, place_.offset(), global_weights_);
}

void OwnedChunk::Regroup(const Plan& plan) {
  reducer_ =
      Reducer(place_.size(), plan.workers_size(), static_cast<int>(RanksTakingPart(plan).size()));
  arrivals_.assign(plan.workers_size(), 0);
  if (!rules_->holds_model) global_weights_ = {};
}

absl::StatusOr<bool> OwnedChunk::Adopt(const Reply& reply) {
  if (reply.round() < rounds()) return false;
  if (place_.since() == 0 || reply.round() > kMostCount || reply.samples().empty()) {
    return Invalid("no earlier owner can have sent that reply");
  }
  if (!place_.statistics() || !reply.payload().empty()) {
    RETURN_IF_ERROR(rules_->pull_codec.For(place_.statistics())
                        .Keeping(reply.kept())
                        .FromPayload(reply.payload(), place_.size())
                        .status());
  }
  reply_ = reply;
  if (round_ <= reply.round()) reducer_.Clear();
  return true;
}

absl::Status OwnedChunk::Add(int rank, const Push& push, double now) {
  if (push.round() < 0 || push.round() > kMostCount) return Invalid("its round is impossible");
  if (push.round() < rounds() || reducer_.Has(rank)) return absl::OkStatus();
  const bool first = reducer_.Empty();
  if (!first && push.round() != round_) {
    return Invalid("it is for round ", push.round(), " while round ", round_, " is open");
  }
  int64_t shared = 0;
  for (const Push::Share& share : push.shares())
    shared += std::clamp<int64_t>(share.samples(), 0, kMostSamples);
  if (!push.shares().empty() && shared != push.samples())
    return Invalid("its shares do not add up");
  RETURN_IF_ERROR(reducer_.Add(rank, push.samples(), CodecOf(push, rules_->push_codec, place_),
                               push.payload(), push.divisor()));
  arrivals_[rank] = now;
  for (const Push::Share& share : push.shares()) {
    reducer_.Share(rank, share.rank(), share.samples());
    arrivals_[share.rank()] = now - share.held_seconds();
  }
  round_ = push.round();
  kept_ = JoinKept(first ? 0 : kept_, push.kept());
  return absl::OkStatus();
}

absl::Status OwnedChunk::Publish() {
  const int64_t n = place_.size();
  const std::vector<int64_t> samples = reducer_.Samples();
  const bool has_samples = std::ranges::max(samples) > 0;
  if (!has_samples) {
    reducer_.Clear();
  } else if (place_.statistics()) {
    reducer_.AddExactMeanTo(pull_residual_.data());
  } else if (kept_ == Codec::kClosing) {
    reducer_.AddMeanTo(pull_residual_.data(), rules_->policy.outer_rate.value_or(1));
  } else {
    const double density = std::max(rules_->push_codec.Keeping(kept_).density(),
                                    rules_->pull_codec.Keeping(kept_).density());
    TakeOuterStep(rules_->policy.OuterRate(samples, rules_->batch_size, density));
  }
  RETURN_IF_ERROR(CheckSum(pull_residual_, round_));

  Reply reply;
  reply.set_round(round_);
  reply.set_chunk(index_);
  if (!place_.statistics()) {
    reply.set_payload(EncodePullResidual());
  } else if (has_samples) {
    if (!global_weights_.empty()) std::ranges::copy(pull_residual_, global_weights_.begin());
    reply.set_payload(
        std::string_view(reinterpret_cast<const char*>(pull_residual_.data()), n * sizeof(float)));
    std::ranges::fill(pull_residual_, 0);
  }
  reply.set_kept(kept_);
  reply.mutable_samples()->Assign(samples.begin(), samples.end());
  if (reply.kept() > 0) {
    const double now = std::ranges::max(arrivals_);
    for (const double arrival : arrivals_)
      reply.add_held_seconds(static_cast<float>(now - arrival));
  }
  reply_ = std::move(reply);
  return absl::OkStatus();
}

// With Nesterov momentum m, the step is rate * (mean + m * the new velocity).
void OwnedChunk::TakeOuterStep(float rate) {
  float* out = pull_residual_.data();
  if (velocity_.empty()) return reducer_.AddMeanTo(out, rate);
  float* velocity = velocity_.data();
  const int64_t n = place_.size();
  const float momentum = rules_->outer_momentum;
  // The mean is the new velocity less the decayed one, and so needs no buffer.
  cpu::RunVectorized(ops::Scale{velocity, velocity, momentum, n});
  cpu::RunVectorized(ops::AddScaled{out, out, velocity, -rate, n});
  reducer_.AddMeanTo(velocity);
  cpu::RunVectorized(ops::AddScaled{out, out, velocity, rate * (1 + momentum), n});
}

absl::Cord OwnedChunk::EncodePullResidual() {
  const Codec codec = rules_->pull_codec.Keeping(kept_);
  const int64_t n = place_.size();
  std::string encoded(codec.Bytes(n), '\0');
  auto* bytes = reinterpret_cast<uint8_t*>(encoded.data());
  const uint64_t seed = ops::SubSeed(ops::SubSeed(rules_->pull_seed, round_), index_);
  codec.Encode(pull_residual_.data(), n, seed, bytes);
  if (!global_weights_.empty()) codec.DecodeAdd(bytes, n, 1, global_weights_.data());
  return codec.ToPayload(std::move(encoded), n);
}

void OwnedChunk::Save(CheckpointShare& share) const {
  for (const auto& [name, values] :
       {std::pair{"unpublished", pull_residual_}, {"velocity", velocity_}}) {
    // A lossless reply leaves nothing behind.
    if (std::ranges::all_of(values, [](float value) { return value == 0; })) continue;
    std::ranges::copy(values, share.Add(name, std::nullopt, place_.offset(), place_.size()));
  }
}

absl::Status OwnedChunk::Restore(const CheckpointReader& checkpoint) {
  RETURN_IF_ERROR(checkpoint.Read("unpublished", std::nullopt, place_.offset(), pull_residual_));
  if (velocity_.empty()) return absl::OkStatus();
  return checkpoint.Read("velocity", std::nullopt, place_.offset(), velocity_);
}

}  // namespace tandem
