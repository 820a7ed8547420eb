#include "common/sync/owner.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/sync/layout.h"
#include "common/sync/plan.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {

Owner::Owner(const Job& job, const Plan* plan, int index)
    : plan_(plan),
      index_(index),
      holds_model_(OwnersHoldModel(job)),
      policy_(Policy::From(job)),
      batch_size_(job.batch_size()),
      outer_momentum_(static_cast<float>(job.sync().outer().momentum())),
      pull_codec_(Codec::ForPull(job, ParameterCount(plan->layout()))),
      pull_seed_(SeedFor(job, Draw::kPull)),
      milestones_(job, *plan),
      held_bytes_(plan->workers_size()) {
  if (plan->chunks(0).owner() == index) referee_.emplace(job, plan);
}

absl::StatusOr<std::unique_ptr<Owner>> Owner::Create(const Job& job, const Plan* plan, int index) {
  std::unique_ptr<Owner> owner(new Owner(job, plan, index));
  const auto is_kept = [&](const Plan::Chunk& chunk) {
    return owner->holds_model_ || chunk.statistics();
  };
  const bool has_momentum = owner->outer_momentum_ > 0;
  int64_t parameters = 0;
  int64_t floats = 0;
  for (const Plan::Chunk& chunk : plan->chunks()) {
    if (chunk.owner() != index) continue;
    parameters += chunk.statistics() ? 0 : chunk.size();
    floats += int64_t{chunk.size()} * ((is_kept(chunk) ? 2 : 1) + (has_momentum ? 1 : 0));
  }
  ASSIGN_OR_RETURN(void* memory, cpu::AllocateHost(floats * sizeof(float)));
  const Codec push_codec = Codec::ForPush(job, ParameterCount(plan->layout()));
  auto* next = static_cast<float*>(memory);
  owner->memory_.reset(next);
  const auto take = [&next](size_t size) {
    return absl::MakeSpan(std::exchange(next, next + size), size);
  };
  for (int i = 0; i < plan->chunks_size(); ++i) {
    const Plan::Chunk& place = plan->chunks(i);
    if (place.owner() != index) continue;
    Chunk chunk{
        Reducer(place.statistics() ? Codec::Raw() : push_codec, place.size(), plan->workers_size()),
        take(place.size()), take(is_kept(place) ? place.size() : 0),
        take(has_momentum ? place.size() : 0), place.fragment()};
    chunk.arrivals.resize(plan->workers_size());
    FillFirstValues(plan->layout(), SeedFor(job, Draw::kFirstValues), place.offset(),
                    chunk.published);
    owner->chunks_.emplace(i, std::move(chunk));
  }
  owner->status_.set_name(plan->owners(index).name());
  owner->status_.set_parameters(parameters);
  owner->HashReplica(0);
  return owner;
}

absl::StatusOr<std::optional<OwnerFrame>> Owner::Receive(int rank, WorkerFrame frame, double now) {
  if (frame.has_push()) return ReceivePush(rank, *frame.mutable_push(), now);
  if (!frame.has_tally() || !referee_.has_value()) {
    return Invalid("it is neither a push nor a tally for this shard");
  }
  ASSIGN_OR_RETURN(std::optional<Verdict> verdict, referee_->Add(rank, frame.tally()));
  if (!verdict.has_value()) return std::nullopt;
  OwnerFrame answer;
  *answer.mutable_verdict() = *std::move(verdict);
  return answer;
}

absl::StatusOr<std::optional<OwnerFrame>> Owner::ReceivePush(int rank, Push& push, double now) {
  const auto found = chunks_.find(push.chunk());
  if (found == chunks_.end()) return Invalid("chunk ", push.chunk(), " is not this shard's");
  Chunk& chunk = found->second;
  if (push.round() < 0 || push.round() > chunk.round) {
    return Invalid("it is for round ", push.round(), " while round ", chunk.round, " is open");
  }
  if (push.round() < chunk.round || chunk.reducer.Has(rank)) return std::nullopt;

  absl::Cord payload = push.payload();
  push.clear_payload();
  RETURN_IF_ERROR(chunk.reducer.Add(rank, push.samples(), push.kept(), std::move(payload)));
  held_bytes_[rank] += chunk.reducer.HeldBytes(rank);
  chunk.last = chunk.last || push.last();
  chunk.arrivals[rank] = now;
  if (push.kept() > 0 && (chunk.kept == 0 || push.kept() < chunk.kept)) chunk.kept = push.kept();
  if (!chunk.reducer.Complete()) return std::nullopt;
  return Publish(found->first, chunk);
}

absl::StatusOr<OwnerFrame> Owner::Publish(int index, Chunk& chunk) {
  for (int rank = 0; rank < plan_->workers_size(); ++rank) {
    held_bytes_[rank] -= chunk.reducer.HeldBytes(rank);
  }
  const int64_t n = std::ssize(chunk.unpublished);
  const std::vector<int64_t> samples = chunk.reducer.Samples();
  if (plan_->chunks(index).statistics() || std::ranges::max(samples) == 0) {
    chunk.reducer.AddMeanTo(chunk.unpublished.data());
  } else {
    TakeOuterStep(chunk, policy_.OuterRate(samples, batch_size_));
  }
  int32_t overflowed = 0;
  cpu::RunVectorized(ops::FlagNonFinite{chunk.unpublished.data(), n, &overflowed});
  if (overflowed != 0) {
    return absl::OutOfRangeError(absl::StrCat("the sum of the updates overflows in round ",
                                              chunk.round, "; try a lower learning rate"));
  }

  OwnerFrame frame;
  Reply& reply = *frame.mutable_reply();
  reply.set_round(chunk.round);
  reply.set_chunk(index);
  if (plan_->chunks(index).statistics()) {
    if (std::ranges::max(samples) > 0)
      std::ranges::copy(chunk.unpublished, chunk.published.begin());
    std::ranges::fill(chunk.unpublished, 0);
    reply.set_payload(
        std::string_view(reinterpret_cast<const char*>(chunk.published.data()), n * sizeof(float)));
  } else {
    reply.set_payload(EncodeUnpublished(index, chunk));
  }
  reply.set_kept(std::exchange(chunk.kept, 0));
  if (reply.kept() > 0) {
    const double now = std::ranges::max(chunk.arrivals);
    for (const double arrival : chunk.arrivals)
      reply.add_held_seconds(static_cast<float>(now - arrival));
  }
  Count(chunk, samples, reply);
  return frame;
}

// With Nesterov momentum m, the step is rate * (mean + m * the new velocity).
void Owner::TakeOuterStep(Chunk& chunk, float rate) const {
  float* out = chunk.unpublished.data();
  if (chunk.velocity.empty()) return chunk.reducer.AddMeanTo(out, rate);
  float* velocity = chunk.velocity.data();
  const int64_t n = std::ssize(chunk.velocity);
  // The mean is the new velocity less the decayed one, and so needs no buffer.
  cpu::RunVectorized(ops::Scale{velocity, velocity, outer_momentum_, n});
  cpu::RunVectorized(ops::AddScaled{out, out, velocity, -rate, n});
  chunk.reducer.AddMeanTo(velocity);
  cpu::RunVectorized(ops::AddScaled{out, out, velocity, rate * (1 + outer_momentum_), n});
}

absl::Cord Owner::EncodeUnpublished(int index, Chunk& chunk) const {
  const Codec codec = pull_codec_.Keeping(chunk.kept);
  const int64_t n = std::ssize(chunk.unpublished);
  std::string encoded(codec.Bytes(n), '\0');
  auto* bytes = reinterpret_cast<uint8_t*>(encoded.data());
  const uint64_t seed = ops::SubSeed(ops::SubSeed(pull_seed_, chunk.round), index);
  cpu::RunVectorized(codec.Encode(chunk.unpublished.data(), n, seed, bytes));
  if (holds_model_) cpu::RunVectorized(codec.DecodeAdd(bytes, n, 1, chunk.published.data()));
  return codec.ToPayload(std::move(encoded), n);
}

// Workers heed only chunk 0's counts. With one fragment, every chunk has the same ones.
void Owner::Count(Chunk& chunk, const std::vector<int64_t>& samples, Reply& reply) {
  const int fragments = Fragments(*plan_);
  const int64_t examples_before = chunk.examples;
  for (const int64_t count : samples) {
    reply.add_samples(count);
    chunk.examples += count;
  }
  reply.set_examples(chunk.examples);
  // Every fragment gets one more round, so that the last steps reach all of the model.
  if (!chunk.last_round.has_value() && (chunk.last || milestones_.Ends(chunk.examples))) {
    chunk.last_round = chunk.round + fragments - 1;
  }
  reply.set_evaluate(chunk.last_round.has_value()
                         ? chunk.round >= *chunk.last_round
                         : milestones_.Evaluates(examples_before, chunk.examples));
  const int64_t rounds = chunk.round + 1;
  chunk.round += reply.chunk() == 0 ? 1 : fragments;

  if (reply.chunk() == 0 && reply.evaluate() && referee_.has_value())
    referee_->Await(rounds, chunk.last_round.has_value());
  status_.set_rounds(std::max(status_.rounds(), rounds));
  if (++replies_ % std::ssize(chunks_) == 0 && reply.evaluate()) HashReplica(rounds);
}

void Owner::HashReplica(int64_t rounds) {
  if (!holds_model_ || Fragments(*plan_) > 1) return;
  uint64_t hash = 0;
  for (const auto& [index, chunk] : chunks_) {
    hash += HashParameters(plan_->chunks(index).offset(), chunk.published);
  }
  status_.set_replica_hash(HashText(hash));
  status_.set_replica_round(rounds);
}

absl::Span<const float> Owner::Published(int chunk) const {
  if (plan_->chunks(chunk).owner() != index_) return {};
  return chunks_.at(chunk).published;
}

ShardStatus Owner::Status() const {
  // Workers push in ascending order, so the first chunk still in the round is the one awaited.
  const auto open =
      std::ranges::min_element(chunks_, {}, [](const auto& entry) { return entry.second.round; });
  std::vector<std::string> awaited;
  for (int rank = 0; rank < plan_->workers_size(); ++rank) {
    if (!open->second.reducer.Has(rank)) awaited.push_back(plan_->workers(rank).name());
  }
  ShardStatus status = status_;
  status.set_waiting_for(absl::StrJoin(awaited, ", "));
  return status;
}

}  // namespace tandem
