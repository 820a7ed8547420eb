#include "server/relay/chunk_relay.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"

namespace tandem {

ChunkRelay::ChunkRelay(const Job& job, Context context)
    : context_(std::move(context)),
      ranks_(context_.ranks()),
      codec_(Codec::ForPush(job, ParameterCount(context_.plan.layout()))),
      seed_(ops::SubSeed(SeedFor(job, Draw::kPush), PeerOfRelay(context_.relay))) {}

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
    Forward(rank, std::move(frame));
    return out;
  }
  Push& push = *frame.mutable_push();
  const int index = push.chunk();
  const int64_t round = push.round();
  ASSIGN_OR_RETURN(Chunk * chunk, Find(index));
  if (chunk->reply.has_value() && chunk->reply->round() == round)
    *Post(out, {rank}).mutable_reply() = *chunk->reply;
  if (round <= chunk->sent) return out;
  const Plan::Chunk& place = context_.plan.chunks(index);
  RETURN_IF_ERROR(Reducer(place.size(), 1, 1)
                      .Add(0, push.samples(), CodecOf(push, codec_, place), push.payload()));
  chunk->arrivals[rank] = {std::move(push), now};
  const auto in_round = [=](const auto& entry) { return entry.second.push.round() == round; };
  if (std::ranges::count_if(chunk->arrivals, in_round) == std::ssize(ranks_))
    RETURN_IF_ERROR(Merge(index, *chunk, now));
  return out;
}

absl::Status ChunkRelay::Merge(int index, Chunk& chunk, double now) {
  const Plan::Chunk& place = context_.plan.chunks(index);
  chunk.sent = chunk.arrivals.begin()->second.push.round();
  const HopRecipe mean{place.size(), codec_.For(place.statistics()), /*divisor=*/0,
                       ops::SubSeed(ops::SubSeed(seed_, chunk.sent), index)};
  WorkerFrame frame;
  ASSIGN_OR_RETURN(*frame.mutable_push(), SumAtHop(context_.plan, std::exchange(chunk.arrivals, {}),
                                                   mean, &chunk.residual, now));
  CountFlow(*context_.status->mutable_chunks(), std::ssize(ranks_), 1);
  Forward(ranks_[0], std::move(frame));
  return absl::OkStatus();
}

absl::StatusOr<FrameHandler::OutgoingFrames> ChunkRelay::ReceiveFromOwner(const OwnerFrame& frame) {
  OutgoingFrames out;
  if (frame.has_opened()) return out;
  std::vector<int> ranks(frame.ranks().begin(), frame.ranks().end());
  if (frame.has_reply()) {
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
