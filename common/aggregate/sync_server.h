// An owner's side of one job's rounds: a worker's frame in, frames for workers out. It has the
// owner's chunks, and at one owner the RoundController. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/aggregate/frame_handler.h"
#include "common/aggregate/owned_chunk.h"
#include "common/aggregate/round_controller.h"
#include "common/aggregate/snapshot_donor_picker.h"
#include "common/checkpoint/checkpoint.h"
#include "proto/control.pb.h"
#include "proto/data.pb.h"

namespace tandem {

class SyncServer {
 public:
  using OutgoingFrame = FrameHandler::OutgoingFrame;
  using OutgoingFrames = FrameHandler::OutgoingFrames;

  // It owns nothing until Regroup.
  SyncServer(const Job& job, const Plan& plan);
  SyncServer(const SyncServer&) = delete;
  SyncServer& operator=(const SyncServer&) = delete;

  // The owner with that `index` in `plan`.
  static absl::StatusOr<std::unique_ptr<SyncServer>> Create(const Job& job, const Plan& plan,
                                                            int index);
  absl::Status Restore(const CheckpointReader& checkpoint);
  // Follows the plan of a later generation. The caller ends all streams first. Without
  // `sums_chunks` the rounds carry only control.
  absl::Status Regroup(const Plan& plan, int index, bool sums_chunks = true);
  const Plan& plan() const { return plan_; }

  // Admits a stream in place of that rank's last. Anyone but a worker of this generation is
  // refused.
  absl::StatusOr<OutgoingFrames> Connect(const Open& open);
  OutgoingFrames Disconnect(int rank);
  // A repeat changes nothing, and neither does a malformed frame, which is InvalidArgument. `now`
  // is when it came, in seconds.
  absl::StatusOr<OutgoingFrames> Receive(int rank, WorkerFrame frame, double now = 0);

  void Order(const CheckpointOrder& order);
  // Its share of a checkpoint, once for each.
  std::optional<CheckpointShare> TakeShare() { return std::exchange(share_, std::nullopt); }

  // For an owner that is a worker too, and so knows when its chunks stand at a checkpoint.
  void AddState(CheckpointShare& share) const;

  // The bytes of `rank`'s pushes that wait for other workers' pushes.
  int64_t HeldBytes(int rank) const { return held_bytes_[rank]; }
  // While it has, a snapshot may lie behind any worker's pushes, so all streams must be read.
  bool HasJoiners() const { return !donor_picker_.joiners().empty(); }
  // Empty for another owner's chunk, and unless OwnersHoldModel.
  absl::Span<const float> GlobalWeights(int chunk) const;
  std::vector<Reply> LastReplies() const;
  ShardStatus Status() const;

 private:
  absl::StatusOr<OwnedChunk*> Find(int chunk);
  absl::Status Take(int rank, WorkerFrame& frame, double now, OutgoingFrames& out);
  absl::Status TakePush(int rank, const Push& push, double now, OutgoingFrames& out);
  absl::Status TakeReply(const Reply& reply, OutgoingFrames& out);
  void CountHeld(const OwnedChunk& chunk, int64_t sign);
  void AskDonor(OutgoingFrames& out);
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
  SnapshotDonorPicker donor_picker_;
  std::vector<int64_t> held_bytes_;
  ShardStatus status_;

  CheckpointOrder order_;
  // The last checkpoint that it has saved.
  uint64_t saved_ = 0;
  std::optional<CheckpointShare> share_;
};

}  // namespace tandem
