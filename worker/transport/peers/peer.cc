#include "worker/transport/peers/peer.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "common/placement/routes.h"

namespace tandem {
namespace {

constexpr char kResiduals[] = "unforwarded";

int64_t PayloadBytes(const PeerMessage& peer_message) {
  const OwnerFrame& frame = peer_message.for_worker();
  return static_cast<int64_t>(peer_message.for_owner().push().payload().size() +
                              frame.reply().payload().size() + frame.gathered().payload().size());
}

}  // namespace

Peer::Peer(const Job& job, const Plan& plan, int rank, Ends ends)
    : job_(job),
      plan_(plan),
      rank_(rank),
      ends_(std::move(ends)),
      push_codec_(Codec::ForPush(job, plan.layout())),
      pull_codec_(Codec::ForPull(job, plan.layout())),
      rule_(job, plan.layout()),
      owner_(job, plan),
      router_(job, &plan_, rank),
      reliable_links_(ends_.write),
      link_bytes_(std::max(plan.levels(), 1)) {}

absl::Status Peer::Begin(const Plan& plan, const Channels& channels, bool joining) {
  plan_ = plan;
  channels_ = channels;
  router_ = Router(job_, &plan_, rank_);
  reliable_links_ = ReliableLinks(ends_.write);
  RETURN_IF_ERROR(owner_.Regroup(plan_, rank_, channels.contains(Channel::kChunks)));
  const std::vector<int> ranks = RanksTakingPart(plan_);
  workers_ = ranks.size();
  for (const int rank : ranks) {
    OwnerFrame opened;
    opened.mutable_opened();
    ends_.deliver({Channel::kChunks, rank}, std::move(opened));
    // Owners need to know who has the model only for joiners, and those come under the direct plan.
    if (HasHops(plan_)) continue;
    PeerMessage peer_message;
    *peer_message.mutable_for_owner()->mutable_open() = OpenTo(rank, joining);
    router_.Post(rank, std::move(peer_message));
  }
  return MakeMoves(0);
}

absl::Status Peer::Restore(const CheckpointReader& checkpoint) {
  if (!channels_.contains(Channel::kChunks) || !checkpoint.HasStateFor(job_))
    return absl::OkStatus();
  for (int i = 0; i < plan_.chunks_size(); ++i) {
    const Plan::Chunk& chunk = plan_.chunks(i);
    const TreeNode& node = router_.NodeIn({chunk.owner(), chunk.lane()});
    if (node.children.empty() || !node.parent.has_value() || chunk.statistics() ||
        push_codec_.lossless() || !job_.plan().error_feedback()) {
      continue;
    }
    std::vector<float>& residual = router_.residuals()[i];
    residual.resize(chunk.size());
    RETURN_IF_ERROR(checkpoint.Read(kResiduals, rank_, chunk.offset(), absl::MakeSpan(residual)));
  }
  return owner_.Restore(checkpoint);
}

void Peer::AddState(CheckpointShare& share) {
  owner_.AddState(share);
  for (const auto& [index, residual] : router_.residuals()) {
    const Plan::Chunk& chunk = plan_.chunks(index);
    std::ranges::copy(residual, share.Add(kResiduals, rank_, chunk.offset(), chunk.size()));
  }
}

void Peer::Order(const CheckpointOrder& order) {
  // The worker sees to a checkpoint that no round calls.
  owner_.Order(order.at_once() ? CheckpointOrder() : order);
}

Open Peer::OpenTo(int rank, bool joining) const {
  return OpenOfWorker(plan_, rank_, rank, joining);
}

// A hop passes on a sum and not a mean, so that whole numbers stay whole.
HopRecipe Peer::RecipeFor(const Push& push, int size, const Codec& codec, int64_t divisor) const {
  const uint64_t seed = ops::SubSeed(ops::SubSeed(SeedFor(job_, Draw::kHop), rank_), push.round());
  return {size, codec, divisor, ops::SubSeed(seed, push.has_piece() ? ~push.piece() : push.chunk()),
          rule_};
}

absl::Status Peer::Send(StreamId stream, WorkerFrame frame, double now) {
  if (frame.has_push()) {
    RETURN_IF_ERROR(SendPush(std::move(*frame.mutable_push()), now));
  } else if (frame.has_scatter()) {
    RETURN_IF_ERROR(Scatter(frame.scatter(), now));
  } else if (frame.has_gather()) {
    Gather(std::move(*frame.mutable_gather()));
  } else if (!frame.has_save()) {
    PeerMessage peer_message;
    *peer_message.mutable_for_owner() = std::move(frame);
    router_.Post(stream.owner, std::move(peer_message));
  }
  return MakeMoves(now);
}

absl::Status Peer::SendPush(Push push, double now) {
  const Plan::Chunk& chunk = plan_.chunks(push.chunk());
  const Codec codec = push_codec_.For(chunk.statistics());
  const HopRecipe recipe = RecipeFor(push, chunk.size(), codec, job_.batch_size());
  return router_.Reduce({chunk.owner(), chunk.lane()}, std::move(push), recipe, now);
}

absl::Status Peer::Scatter(const Piece& piece, double now) {
  Push push;
  push.set_round(piece.turn());
  push.set_piece(piece.index());
  push.set_samples(piece.count());
  push.set_raw(true);
  push.set_payload(piece.payload());
  const HopRecipe recipe = RecipeFor(push, piece.size(), push_codec_.For(piece.exact()), 1);
  return router_.Reduce({piece.root(), piece.lane()}, std::move(push), recipe, now);
}

// Its own worker gets the same bytes as the others, so that all compute with the same values.
void Peer::Gather(Piece piece) {
  if (!piece.exact() && !pull_codec_.lossless()) {
    absl::Cord raw = piece.payload();
    std::vector<float> values(raw.size() / sizeof(float));
    std::memcpy(values.data(), BytesOf(raw), raw.size());
    piece.set_payload(pull_codec_.Pack(absl::MakeSpan(values), piece.turn(), /*residual=*/false));
  }
  const int lane = piece.lane();
  OwnerFrame frame;
  *frame.mutable_gathered() = std::move(piece);
  router_.Broadcast(lane, std::move(frame));
}

absl::StatusOr<FrameHandler::OutgoingFrames> Peer::Connect(const Open& open) {
  RETURN_IF_ERROR(CheckOpen(plan_, rank_, open));
  OutgoingFrames out;
  Post(out, {open.rank()}).mutable_opened()->set_messages(reliable_links_.Taken(open.rank()));
  return out;
}

absl::StatusOr<FrameHandler::OutgoingFrames> Peer::Receive(int peer, WorkerFrame frame,
                                                           double now) {
  if (!frame.has_peer_message()) return Invalid("it is not a frame for a worker");
  if (frame.peer_message().for_owner().push().has_piece() && !channels_.contains(Channel::kPieces))
    return Invalid("the job has no use for a piece");
  ASSIGN_OR_RETURN(const bool news, reliable_links_.Take(peer, frame.peer_message()));
  if (news) RETURN_IF_ERROR(router_.Receive(peer, std::move(*frame.mutable_peer_message()), now));
  RETURN_IF_ERROR(MakeMoves(now));
  OutgoingFrames out;
  if (reliable_links_.OwesReceipt(peer)) Post(out, {peer}).set_receipt(reliable_links_.Taken(peer));
  return out;
}

absl::Status Peer::MakeMoves(double now) {
  while (std::optional<Router::Move> move = router_.NextMove()) {
    if (move->to == rank_) {
      RETURN_IF_ERROR(Arrive(std::move(move->peer_message), now));
    } else {
      link_bytes_[LevelBetween(plan_, rank_, move->to)] += PayloadBytes(move->peer_message);
      reliable_links_.Send(move->to, std::move(move->peer_message));
    }
  }
  return absl::OkStatus();
}

absl::Status Peer::Arrive(PeerMessage peer_message, double now) {
  if (peer_message.has_for_worker()) {
    const Channel channel =
        peer_message.for_worker().has_gathered() ? Channel::kPieces : Channel::kChunks;
    ends_.deliver({channel, peer_message.origin()}, std::move(*peer_message.mutable_for_worker()));
  } else if (const Push& push = peer_message.for_owner().push(); push.has_piece()) {
    OwnerFrame frame;
    Piece& piece = *frame.mutable_summed();
    piece.set_turn(push.round());
    piece.set_index(push.piece());
    piece.set_count(static_cast<int>(push.samples()));
    piece.set_payload(push.payload());
    ends_.deliver({Channel::kPieces, rank_}, std::move(frame));
  } else {
    WorkerFrame& frame = *peer_message.mutable_for_owner();
    ASSIGN_OR_RETURN(OutgoingFrames outgoing,
                     frame.has_open()
                         ? owner_.Connect(frame.open())
                         : owner_.Receive(peer_message.origin(), std::move(frame), now));
    Route(std::move(outgoing));
  }
  return absl::OkStatus();
}

void Peer::Route(OutgoingFrames outgoing) {
  for (OutgoingFrame& addressed : outgoing) {
    if (addressed.frame.has_opened()) continue;
    if (addressed.peers.size() == workers_) {
      const int lane = plan_.chunks(addressed.frame.reply().chunk()).lane();
      router_.Broadcast(lane, std::move(addressed.frame));
      continue;
    }
    PeerMessage peer_message;
    *peer_message.mutable_for_worker() = std::move(addressed.frame);
    for (const int rank : addressed.peers) router_.Post(rank, peer_message);
  }
}

}  // namespace tandem
