#include "common/aggregate/owned_chunk.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "common/aggregate/reply_log.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {
namespace {

absl::Status CheckShares(const Push& push) {
  int64_t shared = 0;
  for (const Push::Share& share : push.shares()) {
    if (share.samples() < 0 || share.samples() > kMostSamples)
      return Invalid("a share claims ", share.samples(), " samples");
    shared += share.samples();
  }
  return push.shares().empty() || shared == push.samples() ? absl::OkStatus()
                                                           : Invalid("its shares do not add up");
}

}  // namespace

OwnedChunk::Rules::Rules(const Job& job, const Plan& plan)
    : policy(Policy::From(job)),
      outer(job, plan.layout()),
      fragments(Fragments(plan)),
      outer_momentum(static_cast<float>(job.sync().outer().momentum())),
      push_codec(Codec::ForPush(job, plan.layout())),
      pull_codec(Codec::ForPull(job, plan.layout())),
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
  workers_ = static_cast<int>(RanksTakingPart(plan).size());
  reducer_ = Reducer(place_.size(), plan.workers_size(), workers_);
  late_.clear();
  arrivals_.assign(plan.workers_size(), 0);
  if (!rules_->holds_model) global_weights_ = {};
}

absl::StatusOr<bool> OwnedChunk::Adopt(const Reply& reply) {
  const bool news = reply.round() >= rounds();
  if ((news && place_.since() == 0) || reply.round() > kMostCount || reply.samples().empty()) {
    return Invalid("no earlier owner can have sent that reply");
  }
  if (!place_.statistics() || !reply.payload().empty()) {
    RETURN_IF_ERROR(rules_->pull_codec.For(place_.statistics())
                        .Keeping(reply.kept())
                        .FromPayload(reply.payload(), place_.size())
                        .status());
  }
  if (!news) return false;
  reply_ = reply;
  rounds_ = reply.round() + 1;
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
  RETURN_IF_ERROR(CheckShares(push));
  RETURN_IF_ERROR(reducer_.Add(rank, push.samples(), CodecOf(push, rules_->push_codec, place_),
                               push.payload(), push.divisor(), push.coherence()));
  arrivals_[rank] = now;
  for (const Push::Share& share : push.shares()) {
    reducer_.Share(rank, share.rank(), share.samples());
    arrivals_[share.rank()] = now - share.held_seconds();
  }
  round_ = push.round();
  kept_ = JoinKept(first ? 0 : kept_, push.kept());
  annealed_ = first ? push.annealed() : std::min(annealed_, push.annealed());
  return absl::OkStatus();
}

absl::Status OwnedChunk::AddLate(int rank, const Push& push, double now) {
  RETURN_IF_ERROR(CheckShares(push));
  LatePush late{push.round(), SharesOf(rank, push), now, Reducer(place_.size(), 1, 1)};
  RETURN_IF_ERROR(late.update.Add(0, push.samples(), CodecOf(push, rules_->push_codec, place_),
                                  push.payload()));
  std::erase_if(late.shares, [](const Push::Share& share) { return share.samples() == 0; });
  if (late.shares.empty()) return absl::OkStatus();
  for (const LatePush& other : late_) {
    if (std::ranges::find_first_of(other.shares, late.shares, {}, &Push::Share::rank,
                                   &Push::Share::rank) != other.shares.end())
      return Invalid("its worker's push for round ", other.round, " is not yet counted");
  }
  late_.push_back(std::move(late));
  return absl::OkStatus();
}

bool OwnedChunk::Holds(int rank, int64_t round) const {
  return (round == round_ && reducer_.Has(rank)) || Counts(closed_.reply, rank, round) ||
         std::ranges::any_of(late_, [=](const LatePush& late) {
           return late.round == round &&
                  std::ranges::count(late.shares, rank, &Push::Share::rank) > 0;
         });
}

void OwnedChunk::Close(int64_t round, double now) {
  const auto ranks = static_cast<int>(arrivals_.size());
  closed_ = {{},
             std::exchange(reducer_, Reducer(place_.size(), ranks, workers_)),
             std::exchange(late_, {})};
  closed_.annealed = annealed_;
  rounds_ = round + 1;
  Reply& reply = closed_.reply;
  reply.set_round(round);
  reply.set_chunk(index_);
  reply.set_kept(closed_.reducer.Empty() ? 0 : kept_);
  for (const int64_t samples : closed_.reducer.Samples()) reply.add_samples(samples);
  WeighLatePushes();
  if (reply.kept() <= 0) return;
  for (int rank = 0; rank < ranks; ++rank)
    reply.add_held_seconds(closed_.reducer.Has(rank) ? static_cast<float>(now - arrivals_[rank])
                                                     : -1);
  for (const LatePush& late : closed_.late) {
    for (const Push::Share& share : late.shares)
      reply.set_held_seconds(share.rank(),
                             static_cast<float>(now - late.arrived) + share.held_seconds());
  }
}

// A late push comes on top of the mean of the others, and so takes nothing away from them. It gets
// the weight that it would have in that mean, with at most an average worker's samples, divided by
// one more than the turns that it is late.
void OwnedChunk::WeighLatePushes() {
  Reply& reply = closed_.reply;
  double total = 0;
  double on_time = 0;
  for (const int64_t samples : reply.samples()) {
    total += static_cast<double>(samples);
    on_time += samples > 0 ? 1 : 0;
  }
  const double most = on_time > 0 ? total / on_time : INFINITY;
  const auto samples_of = [&](const LatePush& late) {
    double samples = 0;
    for (const Push::Share& share : late.shares)
      samples += std::min(static_cast<double>(share.samples()), most);
    return samples;
  };
  for (const LatePush& late : closed_.late) total += samples_of(late);
  for (LatePush& late : closed_.late) {
    const int64_t age = (reply.round() - late.round) / rules_->fragments;
    // Statistics replace each other, so old ones are of no use.
    if (!place_.statistics()) {
      late.weight = rules_->outer.plain_rate() *
                    static_cast<float>(samples_of(late) / total / static_cast<double>(1 + age));
    }
    const auto all = static_cast<float>(late.update.Samples()[0]);
    for (const Push::Share& share : late.shares) {
      LateUpdate& listed = *reply.add_late();
      listed.set_rank(share.rank());
      listed.set_round(late.round);
      listed.set_samples(share.samples());
      listed.set_weight(late.weight * static_cast<float>(share.samples()) / all);
    }
  }
}

absl::Status OwnedChunk::Sum() {
  const Reply& reply = closed_.reply;
  const bool has_samples = std::ranges::max(reply.samples()) > 0;
  if (!has_samples) {
    closed_.reducer.Clear();
  } else if (place_.statistics()) {
    closed_.reducer.AddExactMeanTo(pull_residual_.data());
  } else {
    AddOnTimePushes();
  }
  for (LatePush& late : std::exchange(closed_.late, {})) {
    if (late.weight > 0) late.update.AddMeanTo(pull_residual_.data(), late.weight);
  }
  RETURN_IF_ERROR(CheckSum(pull_residual_, reply.round()));

  if (!place_.statistics()) {
    closed_.payload = EncodePullResidual();
  } else if (has_samples) {
    if (!global_weights_.empty()) std::ranges::copy(pull_residual_, global_weights_.begin());
    closed_.payload = std::string_view(reinterpret_cast<const char*>(pull_residual_.data()),
                                       place_.size() * sizeof(float));
    std::ranges::fill(pull_residual_, 0);
  }
  return absl::OkStatus();
}

const Reply& OwnedChunk::TakeSum() {
  closed_.reply.set_payload(std::exchange(closed_.payload, {}));
  return reply_.emplace(std::exchange(closed_.reply, {}));
}

void OwnedChunk::AddOnTimePushes() {
  const Reply& reply = closed_.reply;
  const OuterRule& rule = rules_->outer;
  const bool closing = reply.kept() == Codec::kClosing;
  const float decay = closing
                          ? rule.ClosingDecay(rules_->push_codec, reply.samples(), closed_.annealed)
                          : rule.SumDecay(rules_->pull_codec.Keeping(reply.kept()));
  if (decay < 1) cpu::RunVectorized(ops::Decay{pull_residual_.data(), decay, place_.size()});
  if (closing) return closed_.reducer.AddMeanTo(pull_residual_.data(), rule.plain_rate());
  if (!rule.adaptive()) return TakeOuterStep(rule.plain_rate());
  const Reducer::Sum mean = closed_.reducer.TakeSum();
  const float rate = rule.Rate(rules_->push_codec.Keeping(reply.kept()), reply.samples(),
                               closed_.annealed, mean.coherence);
  cpu::RunVectorized(ops::AddScaled{pull_residual_.data(), pull_residual_.data(),
                                    mean.values.data(), rate, place_.size()});
}

// With Nesterov momentum m, the step is rate * (mean + m * the new velocity).
void OwnedChunk::TakeOuterStep(float rate) {
  float* out = pull_residual_.data();
  if (velocity_.empty()) return closed_.reducer.AddMeanTo(out, rate);
  float* velocity = velocity_.data();
  const int64_t n = place_.size();
  const float momentum = rules_->outer_momentum;
  // The mean is the new velocity less the decayed one, and so needs no buffer.
  cpu::RunVectorized(ops::Scale{velocity, velocity, momentum, n});
  cpu::RunVectorized(ops::AddScaled{out, out, velocity, -rate, n});
  closed_.reducer.AddMeanTo(velocity);
  cpu::RunVectorized(ops::AddScaled{out, out, velocity, rate * (1 + momentum), n});
}

absl::Cord OwnedChunk::EncodePullResidual() {
  const Codec codec = rules_->pull_codec.Keeping(closed_.reply.kept())
                          .InRound(closed_.reply.round() / rules_->fragments);
  const int64_t n = place_.size();
  std::string encoded(codec.Bytes(n), '\0');
  auto* bytes = reinterpret_cast<uint8_t*>(encoded.data());
  const uint64_t seed =
      ops::SubSeed(ops::SubSeed(rules_->pull_seed, closed_.reply.round()), index_);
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
