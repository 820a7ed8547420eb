#include "worker/transport/peers/router.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {

Router::Router(const Job& job, const Plan* plan, int rank)
    : plan_(plan),
      rank_(rank),
      chunks_feed_back_(job.plan().error_feedback()),
      pieces_feed_back_(PiecesHaveErrorFeedback(job)) {}

const TreeNode& Router::NodeIn(Tree tree) {
  const auto found = nodes_.find(tree);
  return found != nodes_.end() ? found->second : nodes_[tree] = NodeOf(*plan_, tree, rank_);
}

bool Router::IsWorker(int rank) const {
  return rank >= 0 && rank < plan_->workers_size() && TakesPart(plan_->workers(rank));
}

std::optional<Router::Move> Router::NextMove() {
  if (moves_.empty()) return std::nullopt;
  Move move = std::move(moves_.front());
  moves_.pop_front();
  return move;
}

void Router::Forward(PeerMessage peer_message) {
  const TreeNode& node = NodeIn({peer_message.root(), peer_message.lane()});
  int last = node.parent.value_or(rank_);
  if (peer_message.way() == PeerMessage::BROADCAST) {
    for (const int follower : node.followers) moves_.push_back({follower, peer_message});
    last = rank_;
  }
  moves_.push_back({last, std::move(peer_message)});
}

void Router::Broadcast(int lane, OwnerFrame frame) {
  PeerMessage peer_message;
  peer_message.set_way(PeerMessage::BROADCAST);
  peer_message.set_root(rank_);
  peer_message.set_lane(lane);
  peer_message.set_origin(rank_);
  *peer_message.mutable_for_worker() = std::move(frame);
  Forward(std::move(peer_message));
}

void Router::Post(int to, PeerMessage content) {
  content.set_root(to);
  content.set_origin(rank_);
  Forward(std::move(content));
}

void Router::ForwardPush(Tree tree, Push push) {
  PeerMessage peer_message;
  peer_message.set_way(PeerMessage::REDUCE);
  peer_message.set_lane(tree.lane);
  *peer_message.mutable_for_owner()->mutable_push() = std::move(push);
  Post(tree.root, std::move(peer_message));
}

absl::Status Router::Reduce(Tree tree, Push push, const HopRecipe& recipe, double now) {
  const bool leaf = NodeIn(tree).children.empty();
  if (push.has_piece() ? leaf && recipe.codec.lossless() : leaf || tree.root == rank_) {
    ForwardPush(tree, std::move(push));
    return absl::OkStatus();
  }
  return Collect(tree, rank_, std::move(push), recipe, now);
}

absl::Status Router::Receive(int from, PeerMessage peer_message, double now) {
  const Push& push = peer_message.for_owner().push();
  if (!IsWorker(peer_message.root()) || !IsWorker(peer_message.origin()) ||
      peer_message.lane() < 0 || peer_message.lane() >= std::max(plan_->levels(), 1) ||
      !std::ranges::all_of(push.shares(),
                           [this](const Push::Share& share) { return IsWorker(share.rank()); })) {
    return Invalid("it names a worker or a lane that the job does not have");
  }
  if (push.chunk() < 0 || push.chunk() >= plan_->chunks_size())
    return Invalid("the job has no chunk ", push.chunk());
  const Tree tree{peer_message.root(), peer_message.lane()};
  if (peer_message.way() != PeerMessage::REDUCE || (tree.root == rank_ && !push.has_piece())) {
    Forward(std::move(peer_message));
    return absl::OkStatus();
  }
  if (std::ranges::count(NodeIn(tree).children, from) == 0)
    return Invalid("that worker's sum does not go this way");
  return Collect(tree, from, std::move(*peer_message.mutable_for_owner()->mutable_push()),
                 std::nullopt, now);
}

absl::Status Router::Collect(Tree tree, int from, Push push, const std::optional<HopRecipe>& recipe,
                             double now) {
  const auto entry = sums_.try_emplace({push.round(), push.chunk(), push.piece()}).first;
  Sum& sum = entry->second;
  if (recipe.has_value()) sum.recipe = recipe;
  sum.inputs[from] = {std::move(push), now};
  const TreeNode& node = NodeIn(tree);
  if (!sum.recipe.has_value() || sum.inputs.size() <= node.children.size()) return absl::OkStatus();
  sum.recipe->raw = !node.parent.has_value();
  std::vector<float>* residual = sum.recipe->raw || sum.recipe->codec.lossless()
                                     ? nullptr
                                     : ResidualOf(sum.inputs.at(rank_).push);
  ASSIGN_OR_RETURN(Push total, SumAtHop(*plan_, sum.inputs, *sum.recipe, residual, now));
  sums_.erase(entry);
  ForwardPush(tree, std::move(total));
  return absl::OkStatus();
}

std::vector<float>* Router::ResidualOf(const Push& push) {
  if (push.has_piece()) return pieces_feed_back_ ? &piece_residuals_[push.piece()] : nullptr;
  return chunks_feed_back_ ? &chunk_residuals_[push.chunk()] : nullptr;
}

}  // namespace tandem
