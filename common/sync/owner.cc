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
  int64_t parameters = 0;
  int64_t floats = 0;
  for (const Plan::Chunk& chunk : plan->chunks()) {
    if (chunk.owner() != index) continue;
    parameters += chunk.statistics() ? 0 : chunk.size();
    floats += int64_t{chunk.size()} * (is_kept(chunk) ? 2 : 1);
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
        take(place.size()), take(is_kept(place) ? place.size() : 0)};
    FillFirstValues(plan->layout(), SeedFor(job, Draw::kFirstValues), place.offset(),
                    chunk.published);
    owner->chunks_.emplace(i, std::move(chunk));
  }
  owner->status_.set_name(plan->owners(index).name());
  owner->status_.set_parameters(parameters);
  owner->HashReplica(0);
  return owner;
}

absl::StatusOr<std::optional<OwnerFrame>> Owner::Receive(int rank, WorkerFrame frame) {
  if (frame.has_push()) return ReceivePush(rank, *frame.mutable_push());
  if (!frame.has_tally() || !referee_.has_value()) {
    return Invalid("it is neither a push nor a tally for this shard");
  }
  ASSIGN_OR_RETURN(std::optional<Verdict> verdict, referee_->Add(rank, frame.tally()));
  if (!verdict.has_value()) return std::nullopt;
  OwnerFrame answer;
  *answer.mutable_verdict() = *std::move(verdict);
  return answer;
}

absl::StatusOr<std::optional<OwnerFrame>> Owner::ReceivePush(int rank, Push& push) {
  const auto found = chunks_.find(push.chunk());
  if (found == chunks_.end()) return Invalid("chunk ", push.chunk(), " is not this shard's");
  Chunk& chunk = found->second;
  if (push.round() < 0 || push.round() > chunk.round) {
    return Invalid("it is for round ", push.round(), " while round ", chunk.round, " is open");
  }
  if (push.round() < chunk.round || chunk.reducer.Has(rank)) return std::nullopt;

  absl::Cord payload = push.payload();
  push.clear_payload();
  RETURN_IF_ERROR(chunk.reducer.Add(rank, push.samples(), std::move(payload)));
  held_bytes_[rank] += chunk.reducer.HeldBytes(rank);
  chunk.last = chunk.last || push.last();
  if (!chunk.reducer.Complete()) return std::nullopt;
  return Publish(found->first, chunk);
}

absl::StatusOr<OwnerFrame> Owner::Publish(int index, Chunk& chunk) {
  for (int rank = 0; rank < plan_->workers_size(); ++rank) {
    held_bytes_[rank] -= chunk.reducer.HeldBytes(rank);
  }
  const int64_t n = std::ssize(chunk.unpublished);
  const std::vector<int64_t> samples = chunk.reducer.AddMeanTo(chunk.unpublished.data());
  int32_t overflowed = 0;
  cpu::RunVectorized(ops::FlagNonFinite{chunk.unpublished.data(), n, &overflowed});
  if (overflowed != 0) {
    return absl::OutOfRangeError(absl::StrCat("the sum of the updates overflows in round ",
                                              chunk.round, "; try a lower learning rate"));
  }

  std::string payload;
  if (plan_->chunks(index).statistics()) {
    if (std::ranges::max(samples) > 0)
      std::ranges::copy(chunk.unpublished, chunk.published.begin());
    std::ranges::fill(chunk.unpublished, 0);
    payload.assign(reinterpret_cast<const char*>(chunk.published.data()), n * sizeof(float));
  } else {
    payload = EncodeUnpublished(index, chunk);
  }

  OwnerFrame frame;
  Reply& reply = *frame.mutable_reply();
  reply.set_round(chunk.round++);
  reply.set_chunk(index);
  reply.set_payload(absl::Cord(std::move(payload)));
  const int64_t examples_before = chunk.examples;
  for (const int64_t count : samples) {
    reply.add_samples(count);
    chunk.examples += count;
  }
  reply.set_examples(chunk.examples);
  reply.set_evaluate(chunk.last || milestones_.Evaluates(examples_before, chunk.examples));

  if (index == 0 && reply.evaluate() && referee_.has_value()) {
    referee_->Await(chunk.round, chunk.last || milestones_.Ends(chunk.examples));
  }
  if (++replies_ % std::ssize(chunks_) == 0) {
    status_.set_rounds(chunk.round);
    if (reply.evaluate()) HashReplica(chunk.round);
  }
  return frame;
}

std::string Owner::EncodeUnpublished(int index, Chunk& chunk) const {
  const int64_t n = std::ssize(chunk.unpublished);
  std::string payload(pull_codec_.Bytes(n), '\0');
  auto* bytes = reinterpret_cast<uint8_t*>(payload.data());
  const uint64_t seed = ops::SubSeed(ops::SubSeed(pull_seed_, chunk.round), index);
  cpu::RunVectorized(pull_codec_.Encode(chunk.unpublished.data(), n, seed, bytes));
  if (holds_model_) cpu::RunVectorized(pull_codec_.DecodeAdd(bytes, n, 1, chunk.published.data()));
  return payload;
}

void Owner::HashReplica(int64_t rounds) {
  if (!holds_model_) return;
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
