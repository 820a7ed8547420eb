// An owner's side of one job's rounds: a worker's frame in, frames for workers out. It has the
// owner's chunks, and at one owner the RoundController. A round either waits for every worker, and
// then only its last outcome is kept; or it has a Quorum and a ReplyLog. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/aggregate/frame_handler.h"
#include "common/aggregate/owned_chunk.h"
#include "common/aggregate/quorum.h"
#include "common/aggregate/reply_log.h"
#include "common/aggregate/round_controller.h"
#include "common/aggregate/snapshot_router.h"
#include "common/checkpoint/checkpoint.h"
#include "proto/control.pb.h"
#include "proto/data.pb.h"

namespace tandem {

class SyncServer {
 public:
  using OutgoingFrame = FrameHandler::OutgoingFrame;
  using OutgoingFrames = FrameHandler::OutgoingFrames;
  // Runs the work on another thread and then has Tick called, or returns false if none is free.
  using Offload = std::function<bool(std::function<void()>)>;

  // It owns nothing until Regroup.
  SyncServer(const Job& job, const Plan& plan, int64_t log_bytes = ReplyLog::kLeastCapacity);
  SyncServer(const SyncServer&) = delete;
  SyncServer& operator=(const SyncServer&) = delete;

  // The owner with that `index` in `plan`.
  static absl::StatusOr<std::unique_ptr<SyncServer>> Create(
      const Job& job, const Plan& plan, int index, int64_t log_bytes = ReplyLog::kLeastCapacity);
  absl::Status Restore(const CheckpointReader& checkpoint);
  // Large chunks are then summed side by side. That work must have ended before this server does.
  void SetOffload(Offload offload) { offload_ = std::move(offload); }
  // Follows the plan of a later generation. The caller ends all streams first. Without
  // `sums_chunks` the rounds carry only control.
  absl::Status Regroup(const Plan& plan, int index, bool sums_chunks = true);
  const Plan& plan() const { return plan_; }

  // Admits a stream in place of that rank's last. Anyone but a worker of this generation is
  // refused.
  absl::StatusOr<OutgoingFrames> Connect(const Open& open);
  OutgoingFrames Disconnect(int rank);
  // A repeat changes nothing, and a malformed frame is InvalidArgument. `now` is when it came, in
  // seconds.
  absl::StatusOr<OutgoingFrames> Receive(int rank, WorkerFrame frame, double now = 0);
  // Publishes the offloaded sums that are done, and closes what is overdue. Under a quorum it is
  // due every kTickSeconds.
  absl::StatusOr<OutgoingFrames> Tick(double now);
  bool has_quorum() const { return rules_.policy.has_quorum; }

  void Order(const CheckpointOrder& order);
  // Its share of a checkpoint, once for each.
  std::optional<CheckpointShare> TakeShare() { return std::exchange(share_, std::nullopt); }

  // For an owner that is a worker too, and so knows when its chunks stand at a checkpoint.
  void AddState(CheckpointShare& share) const;

  // The bytes of `rank`'s pushes that wait for other workers' pushes.
  int64_t HeldBytes(int rank) const { return held_bytes_[rank]; }
  // Whether to stop reading from that worker, since it is far ahead of the others.
  bool IsAhead(int rank) const;
  // Empty for another owner's chunk, and unless OwnersHoldModel.
  absl::Span<const float> GlobalWeights(int chunk) const;
  std::vector<Reply> LastReplies() const;
  ShardStatus Status() const;
  // Says which workers lag, and which have fallen behind.
  void AddLagsTo(TaskReport& report) const;

 private:
  absl::StatusOr<OwnedChunk*> Find(int chunk);
  absl::Status Take(int rank, WorkerFrame& frame, OutgoingFrames& out);
  absl::Status TakePush(int rank, const Push& push, OutgoingFrames& out);
  absl::Status TakePushForQuorum(int rank, const Push& push, OwnedChunk& chunk,
                                 OutgoingFrames& out);
  absl::Status TakeReply(const Reply& reply, OutgoingFrames& out);
  absl::Status TakePosition(int rank, const Position& position, OutgoingFrames& out);
  absl::Status TakeControl(int rank, const RoundControl& message, RoundController& controller,
                           OutgoingFrames& out);
  absl::Status TakeReport(int rank, const RoundReport& report, RoundController& controller,
                          OutgoingFrames& out);
  // Follows a worker to that round, under a quorum.
  absl::Status MoveTo(int rank, int64_t round, bool subscribes, OutgoingFrames& out);
  // Whether to drop a frame, since it is not yet known which round is open. It is asked for again.
  bool DropsFrame();
  // Whatever follows from a frame or a new stream, besides its own answer.
  void FollowUp(OutgoingFrames& out);

  absl::Status CloseIfDue(int index, OwnedChunk& chunk, OutgoingFrames& out);
  void DecideIfDue(OutgoingFrames& out);
  absl::Status CloseAllThatIsDue(OutgoingFrames& out);
  absl::Status Close(int index, OwnedChunk& chunk, int64_t round, OutgoingFrames& out);
  void PublishReply(int index, OwnedChunk& chunk, OutgoingFrames& out);
  void PublishDecision(const RoundDecision& decision, OutgoingFrames& out);
  void Publish(int slot, int64_t round, OwnerFrame frame, OutgoingFrames& out);
  absl::Status CollectSums(bool wait, OutgoingFrames& out);

  void CountHeld(const OwnedChunk& chunk, int64_t sign);
  void Save(uint64_t number, bool halt);
  void HashReplica(int64_t rounds);

  const Job job_;
  Plan plan_;
  int index_ = 0;
  std::vector<int> everyone_;
  OwnedChunk::Rules rules_;
  // By index in the plan.
  std::map<int, OwnedChunk> chunks_;
  std::optional<RoundController> controller_;
  SnapshotRouter snapshots_;
  std::vector<int64_t> held_bytes_;
  ShardStatus status_;
  // Of the frame or the tick in hand.
  double now_ = 0;

  // These three are for rounds that close at a quorum.
  Quorum quorum_;
  ReplyLog log_;
  bool dropped_frames_ = false;

  Offload offload_;
  // By chunk: the sums that other threads are making.
  std::map<int, std::future<absl::Status>> sums_;

  CheckpointOrder order_;
  // The last checkpoint that it has saved.
  uint64_t saved_ = 0;
  std::optional<CheckpointShare> share_;
};

}  // namespace tandem
