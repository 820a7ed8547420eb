#include "server/relay/chunk_relay.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/aggregate/policy.h"
#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"

namespace tandem {

ChunkRelay::ChunkRelay(const Job& job, Context context)
    : context_(std::move(context)),
      ranks_(context_.ranks()),
      codec_(Codec::ForPush(job, context_.plan.layout())),
      rule_(job, context_.plan.layout()),
      seed_(ops::SubSeed(SeedFor(job, Draw::kPush), PeerOfRelay(context_.relay))),
      has_quorum_(Policy::From(job).has_quorum) {
  quorum_.Regroup(context_.plan, ranks_);
}

void ChunkRelay::Forward(int rank, WorkerFrame frame) const {
  frame.set_rank(rank);
  context_.send(std::move(frame));
}

absl::StatusOr<FrameHandler::OutgoingFrames> ChunkRelay::Connect(const Open& open) {
  RETURN_IF_ERROR(context_.Check(open));
  WorkerFrame frame;
  *frame.mutable_open() = open;
  Forward(open.rank(), std::move(frame));
  OutgoingFrames out;
  Post(out, {open.rank()}).mutable_opened();
  return out;
}

FrameHandler::OutgoingFrames ChunkRelay::Disconnect(int rank) {
  WorkerFrame frame;
  frame.mutable_gone();
  Forward(rank, std::move(frame));
  return {};
}

absl::StatusOr<ChunkRelay::Chunk*> ChunkRelay::Find(int index) {
  const Plan& plan = context_.plan;
  if (index < 0 || index >= plan.chunks_size() || plan.chunks(index).owner() != context_.owner)
    return Invalid("chunk ", index, " is not that shard's");
  return &chunks_[index];
}

absl::StatusOr<FrameHandler::OutgoingFrames> ChunkRelay::Receive(int rank, WorkerFrame frame,
                                                                 double now) {
  OutgoingFrames out;
  if (!frame.has_push()) {
    const Position position = frame.position();
    if (frame.has_position()) quorum_.OnPresent(rank);
    Forward(rank, std::move(frame));
    if (!position.passes()) return out;
    quorum_.OnPass(rank, position.round());
    RETURN_IF_ERROR(Tick(now));
    return out;
  }
  Push& push = *frame.mutable_push();
  const int index = push.chunk();
  const int64_t round = push.round();
  ASSIGN_OR_RETURN(Chunk * chunk, Find(index));
  const Plan::Chunk& place = context_.plan.chunks(index);
  if (round < 0 || round > kMostCount) return Invalid("its round is impossible");
  RETURN_IF_ERROR(Reducer(place.size(), 1, 1)
                      .Add(0, push.samples(), CodecOf(push, codec_, place), push.payload()));
  if (has_quorum_) {
    RETURN_IF_ERROR(TakePushForQuorum(rank, std::move(frame), *chunk, now));
    return out;
  }
  if (chunk->reply.has_value() && chunk->reply->round() == round)
    *Post(out, {rank}).mutable_reply() = *chunk->reply;
  if (round <= chunk->sent) return out;
  chunk->arrivals[rank] = {std::move(push), now};
  const auto in_round = [=](const auto& entry) { return entry.second.push.round() == round; };
  if (std::ranges::count_if(chunk->arrivals, in_round) == std::ssize(ranks_))
    RETURN_IF_ERROR(Merge(index, *chunk, now));
  return out;
}

// The owner cannot take a sum apart, so only a push that it cannot have seen goes into one.
absl::Status ChunkRelay::TakePushForQuorum(int rank, WorkerFrame frame, Chunk& chunk, double now) {
  Push& push = *frame.mutable_push();
  const int index = push.chunk();
  const int64_t round = push.round();
  quorum_.Open(round);
  if (!chunk.arrivals.empty() && chunk.arrivals.begin()->second.push.round() < round)
    RETURN_IF_ERROR(Merge(index, chunk, now));
  const auto own = chunk.arrivals.find(rank);
  if (own != chunk.arrivals.end() && own->second.push.round() == round) return absl::OkStatus();
  quorum_.OnArrival(index, rank, round, push.samples(), /*awaits_all=*/false, now);
  if (push.resent() || round <= chunk.sent || round < quorum_.round()) {
    CountFlow(*context_.status->mutable_chunks(), 1, 1);
    Forward(rank, std::move(frame));
  } else {
    chunk.arrivals[rank] = {std::move(push), now};
  }
  return MergeIfDue(index, chunk, now);
}

absl::Status ChunkRelay::MergeIfDue(int index, Chunk& chunk, double now) {
  const bool due =
      !chunk.arrivals.empty() && (chunk.arrivals.begin()->second.push.round() < quorum_.round() ||
                                  quorum_.TryClose(index, /*awaits_all=*/false, now));
  return due ? Merge(index, chunk, now) : absl::OkStatus();
}

absl::Status ChunkRelay::Tick(double now) {
  if (!has_quorum_) return absl::OkStatus();
  for (auto& [index, chunk] : chunks_) RETURN_IF_ERROR(MergeIfDue(index, chunk, now));
  return absl::OkStatus();
}

absl::Status ChunkRelay::Merge(int index, Chunk& chunk, double now) {
  const Plan::Chunk& place = context_.plan.chunks(index);
  chunk.sent = chunk.arrivals.begin()->second.push.round();
  const HopRecipe mean{place.size(), codec_.For(place.statistics()), /*divisor=*/0,
                       ops::SubSeed(ops::SubSeed(seed_, chunk.sent), index), rule_};
  const int first_rank = chunk.arrivals.begin()->first;
  CountFlow(*context_.status->mutable_chunks(), std::ssize(chunk.arrivals), 1);
  WorkerFrame frame;
  ASSIGN_OR_RETURN(*frame.mutable_push(), SumAtHop(context_.plan, std::exchange(chunk.arrivals, {}),
                                                   mean, &chunk.residual, now));
  Forward(first_rank, std::move(frame));
  return absl::OkStatus();
}

absl::StatusOr<FrameHandler::OutgoingFrames> ChunkRelay::ReceiveFromOwner(const OwnerFrame& frame) {
  OutgoingFrames out;
  if (frame.has_opened()) return out;
  std::vector<int> ranks(frame.ranks().begin(), frame.ranks().end());
  // Under a quorum the owner's log sends each worker its own replies.
  if (frame.has_reply() && !has_quorum_) {
    ASSIGN_OR_RETURN(Chunk * chunk, Find(frame.reply().chunk()));
    if (!chunk->reply.has_value() || chunk->reply->round() < frame.reply().round())
      chunk->reply = frame.reply();
    chunk->sent = std::max(chunk->sent, frame.reply().round());
    ranks = ranks_;
  }
  (Post(out, std::move(ranks)) = frame).clear_ranks();
  return out;
}

}  // namespace tandem
