// The one executor of the plans in which workers own the chunks. It moves each chunk along its
// tree as soon as it can, so codec and links work at once. On the way to the root a hop decodes,
// adds and encodes again; on the way back it passes the bytes on. Not thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "common/aggregate/hop_sum.h"
#include "common/placement/topology.h"
#include "proto/data.pb.h"

namespace tandem {

// A piece of a reduce-scatter is handed in as fp32, and its root gets one sum, as fp32. A round's
// pushes are left for the root's SyncServer to sum.
class Router {
 public:
  // A message and the neighbour that it goes to. At its end, that is this worker.
  struct Move {
    int to;
    PeerMessage peer_message;
  };

  // For one generation. `plan` must outlive it.
  Router(const Job& job, const Plan* plan, int rank);

  // These start a message.
  absl::Status Reduce(Tree tree, Push push, const HopRecipe& recipe, double now);
  void Broadcast(int lane, OwnerFrame frame);
  void Post(int to, PeerMessage content);
  // One that makes no sense is InvalidArgument.
  absl::Status Receive(int from, PeerMessage peer_message, double now);

  // What the calls above have led to, in order.
  std::optional<Move> NextMove();

  const TreeNode& NodeIn(Tree tree);
  // By chunk: what this hop's encodings have failed to carry.
  std::map<int, std::vector<float>>& residuals() { return chunk_residuals_; }

 private:
  struct Sum {
    // Known once this worker's own push is in.
    std::optional<HopRecipe> recipe;
    // By rank.
    std::map<int, HopInput> inputs;
  };

  bool IsWorker(int rank) const;
  void Forward(PeerMessage peer_message);
  void ForwardPush(Tree tree, Push push);
  absl::Status Collect(Tree tree, int from, Push push, const std::optional<HopRecipe>& recipe,
                       double now);
  // Null if that push's sum has no error feedback.
  std::vector<float>* ResidualOf(const Push& push);

  const Plan* plan_;
  int rank_;
  std::map<Tree, TreeNode> nodes_;
  bool chunks_feed_back_;
  bool pieces_feed_back_;
  // By round, chunk and piece.
  std::map<std::tuple<int64_t, int, int>, Sum> sums_;
  std::map<int, std::vector<float>> chunk_residuals_;
  std::map<int, std::vector<float>> piece_residuals_;
  std::deque<Move> moves_;
};

}  // namespace tandem
