// The one executor of the plans in which workers own the chunks. It moves each chunk along its
// tree as soon as it can, so codec and links work at once. On the way to the root a hop decodes,
// adds and encodes again; on the way back it passes the bytes on. Not thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/codec/codec.h"
#include "common/placement/topology.h"
#include "proto/data.pb.h"

namespace tandem {

// A piece of a reduce-scatter travels as a push to a chunk below zero. Its worker hands it in as
// fp32, and its root gets one sum, as fp32. A round's pushes are left for the root's SyncServer to
// sum.
inline bool IsPiece(const Push& push) { return push.chunk() < 0; }

class Router {
 public:
  // How one sum is made.
  struct Recipe {
    int size;
    Codec codec;
    // Sums are counted in this many samples.
    int64_t divisor;
    bool error_feedback;
    uint64_t seed;
  };

  // A message and the neighbour that it goes to. At its end, that is this worker.
  struct Move {
    int to;
    PeerMessage peer_message;
  };

  // For one generation. `plan` must outlive it.
  Router(const Plan* plan, int rank);

  // These start a message.
  absl::Status Reduce(Tree tree, Push push, const Recipe& recipe, double now);
  void Broadcast(int lane, OwnerFrame frame);
  void Post(int to, PeerMessage content);
  // One that makes no sense is InvalidArgument.
  absl::Status Receive(int from, PeerMessage peer_message, double now);

  // What the calls above have led to, in order.
  std::optional<Move> NextMove();

  const TreeNode& NodeIn(Tree tree);
  // By chunk: what this hop's encodings have failed to carry.
  std::map<int, std::vector<float>>& residuals() { return residuals_; }

 private:
  struct Input {
    Push push;
    double arrived;
  };
  struct Sum {
    // Known once this worker's own push is in.
    std::optional<Recipe> recipe;
    // By rank.
    std::map<int, Input> inputs;
  };

  bool IsWorker(int rank) const;
  void Forward(PeerMessage peer_message);
  void ForwardPush(Tree tree, Push push);
  absl::Status Collect(Tree tree, int from, Push push, const std::optional<Recipe>& recipe,
                       double now);
  absl::StatusOr<Push> Add(const TreeNode& node, const Recipe& recipe,
                           const std::map<int, Input>& inputs, double now);

  const Plan* plan_;
  int rank_;
  std::map<Tree, TreeNode> nodes_;
  // By round and chunk.
  std::map<std::pair<int64_t, int>, Sum> sums_;
  std::map<int, std::vector<float>> residuals_;
  std::vector<float> scratch_;
  std::deque<Move> moves_;
};

}  // namespace tandem
