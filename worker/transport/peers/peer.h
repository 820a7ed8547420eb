// What a worker does besides its own steps where workers own the chunks: it is a SyncServer, and a
// hop for the others. To its own Trainer it looks like a stream to each owner. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "common/aggregate/frame_handler.h"
#include "common/aggregate/sync_server.h"
#include "worker/transport/peers/reliable_links.h"
#include "worker/transport/peers/router.h"
#include "worker/transport/transport.h"

namespace tandem {

class Peer final : public FrameHandler, public LocalOwner {
 public:
  struct Ends {
    ReliableLinks::Write write;
    // Hands a frame to this worker, by that stream.
    std::function<void(StreamId, OwnerFrame)> deliver;
  };

  // Begin comes next.
  Peer(const Job& job, const Plan& plan, int rank, Ends ends);

  // Starts a generation, with `opened` from every owner. The caller ends all links first.
  absl::Status Begin(const Plan& plan, const Channels& channels, bool joining);

  absl::Status Restore(const CheckpointReader& checkpoint) override;
  void AddState(CheckpointShare& share) override;
  void Order(const CheckpointOrder& order) override;

  // Takes a frame from this worker.
  absl::Status Send(StreamId stream, WorkerFrame frame, double now);

  // The links that it dials: the first frame but for the job's id, and what comes back.
  Open OpenTo(int rank, bool joining = false) const;
  void OnAnswer(int rank, const OwnerFrame& answer) { reliable_links_.OnAnswer(rank, answer); }
  // The links that end here.
  absl::StatusOr<OutgoingFrames> Connect(const Open& open) override;
  OutgoingFrames Disconnect(int /*peer*/) override { return {}; }
  absl::StatusOr<OutgoingFrames> Receive(int peer, WorkerFrame frame, double now) override;
  // A hop reads all its links, since each carries the frames of many workers.
  bool IsAhead(int /*peer*/) const override { return false; }

  const Plan& plan() const { return plan_; }
  // As in WorkerStatus.
  const std::vector<int64_t>& link_bytes() const { return link_bytes_; }

 private:
  HopRecipe RecipeFor(const Push& push, int size, const Codec& codec, int64_t divisor) const;
  absl::Status SendPush(Push push, double now);
  absl::Status Scatter(const Piece& piece, double now);
  void Gather(Piece piece);
  absl::Status MakeMoves(double now);
  absl::Status Arrive(PeerMessage peer_message, double now);
  void Route(OutgoingFrames outgoing);

  const Job job_;
  Plan plan_;
  Channels channels_;
  const int rank_;
  const Ends ends_;
  const Codec push_codec_;
  const Codec pull_codec_;
  const OuterRule rule_;
  SyncServer owner_;
  Router router_;
  ReliableLinks reliable_links_;
  size_t workers_ = 0;
  std::vector<int64_t> link_bytes_;
};

}  // namespace tandem
