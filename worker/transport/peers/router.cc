#include "worker/transport/peers/router.h"

#include <algorithm>

#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

// Adds the workers behind `push`, which came from `rank` and has waited here for so long.
void AddShares(const Push& push, int rank, double seconds, Push& all) {
  const int first = all.shares_size();
  all.mutable_shares()->MergeFrom(push.shares());
  if (push.shares().empty()) {
    Push::Share& share = *all.add_shares();
    share.set_rank(rank);
    share.set_samples(push.samples());
  }
  for (int i = first; i < all.shares_size() && push.kept() > 0; ++i)
    all.mutable_shares(i)->set_held_seconds(all.shares(i).held_seconds() +
                                            static_cast<float>(seconds));
}

}  // namespace

Router::Router(const Plan* plan, int rank) : plan_(plan), rank_(rank) {}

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

absl::Status Router::Reduce(Tree tree, Push push, const Recipe& recipe, double now) {
  const bool leaf = NodeIn(tree).children.empty();
  if (IsPiece(push) ? leaf && recipe.codec.lossless() : leaf || tree.root == rank_) {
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
  if (push.chunk() >= plan_->chunks_size()) return Invalid("the job has no chunk ", push.chunk());
  const Tree tree{peer_message.root(), peer_message.lane()};
  if (peer_message.way() != PeerMessage::REDUCE || (tree.root == rank_ && !IsPiece(push))) {
    Forward(std::move(peer_message));
    return absl::OkStatus();
  }
  if (std::ranges::count(NodeIn(tree).children, from) == 0)
    return Invalid("that worker's sum does not go this way");
  return Collect(tree, from, std::move(*peer_message.mutable_for_owner()->mutable_push()),
                 std::nullopt, now);
}

absl::Status Router::Collect(Tree tree, int from, Push push, const std::optional<Recipe>& recipe,
                             double now) {
  const auto entry = sums_.try_emplace({push.round(), push.chunk()}).first;
  Sum& sum = entry->second;
  if (recipe.has_value()) sum.recipe = recipe;
  sum.inputs[from] = {std::move(push), now};
  const TreeNode& node = NodeIn(tree);
  if (!sum.recipe.has_value() || sum.inputs.size() <= node.children.size()) return absl::OkStatus();
  ASSIGN_OR_RETURN(Push total, Add(node, *sum.recipe, sum.inputs, now));
  sums_.erase(entry);
  ForwardPush(tree, std::move(total));
  return absl::OkStatus();
}

// A hop passes on a sum and not a mean, so that whole numbers stay whole.
absl::StatusOr<Push> Router::Add(const TreeNode& node, const Recipe& recipe,
                                 const std::map<int, Input>& inputs, double now) {
  const Push& own = inputs.at(rank_).push;
  Push total;
  total.set_round(own.round());
  total.set_chunk(own.chunk());
  total.set_examples(own.examples());
  total.set_divisor(recipe.divisor);
  total.set_raw(!node.parent.has_value());
  const auto count = static_cast<int>(inputs.size());
  Reducer reducer(recipe.size, count, count);
  int place = 0;
  for (const auto& [rank, input] : inputs) {
    const Push& push = input.push;
    const absl::Status added =
        reducer.Add(place++, push.samples(), recipe.codec.For(push.raw()).Keeping(push.kept()),
                    push.payload(), push.divisor());
    // Not InvalidArgument, which would blame whoever sent the last part.
    if (!added.ok())
      return absl::DataLossError(absl::StrCat("a sum from ", DescribeOwner(*plan_, rank),
                                              " is malformed: ", added.message()));
    total.set_samples(total.samples() + push.samples());
    if (IsPiece(own)) continue;
    JoinRequests(push, total);
    total.set_raw(total.raw() || push.raw());
    AddShares(push, rank, now - input.arrived, total);
  }
  if (total.samples() == 0) return total;

  const bool feedback =
      recipe.error_feedback && !recipe.codec.lossless() && node.parent.has_value();
  scratch_.clear();
  std::vector<float>& values = feedback ? residuals_[own.chunk()] : scratch_;
  values.resize(recipe.size);
  reducer.AddSumTo(values.data(), static_cast<double>(recipe.divisor));
  RETURN_IF_ERROR(CheckSum(values, own.round()));
  total.set_payload(recipe.codec.For(total.raw())
                        .Keeping(total.kept())
                        .Pack(absl::MakeSpan(values), recipe.seed, feedback));
  return total;
}

}  // namespace tandem
