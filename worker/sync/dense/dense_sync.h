// The ParameterSync of a model of which every worker has a whole replica. Each round it pushes the
// chunks of one fragment to their owners, and merges their replies.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "worker/sync/dense/replica.h"
#include "worker/sync/dense/snapshot_exchange.h"

namespace tandem {

class DenseSync final : public ParameterSync {
 public:
  // `weights` and `gradient` are the model's flat buffers. The job starts from the weights as they
  // are, unless it resumes or this worker joins it. With `overlaps_step`, a GPU computes the next
  // gradient while it encodes a push.
  static absl::StatusOr<std::unique_ptr<DenseSync>> Create(const SyncContext& context,
                                                           Device* device, float* weights,
                                                           float* gradient, bool overlaps_step);

  Channels channels() const override { return {Channel::kChunks}; }
  absl::Status Receive(StreamId stream, const OwnerFrame& frame) override;
  absl::Status Regroup() override;
  void Observe(Action next) override;
  absl::Status Perform(Action action) override;
  std::string WaitingFor(Action next) const override;

  Replica& replica() { return replica_; }
  const ResendBuffer& resend_buffer() const { return resend_buffer_; }

 private:
  DenseSync(const SyncContext& context, Device* device, float* weights, float* gradient);

  const Plan& plan() const { return rounds_->plan(); }
  // The one that it is to merge next.
  int64_t round() const { return rounds_->progress().rounds(); }
  absl::Status Start(const SyncContext& context);
  absl::Status BeginPushes();
  absl::Status SendPushes();
  absl::Status Pass();
  // Starts to wait for the present round's replies, of which some may be in already.
  absl::Status AwaitReplies();
  absl::Status Accept(const Reply& reply);
  void Merge();
  void SendPosition(int owner);
  absl::Status PrepareEvaluation();
  void RequestHash(int owner);
  void Resend(int owner);
  bool IsChunk(int index) const { return index >= 0 && index < plan().chunks_size(); }
  absl::Status TakeReply(int owner, const Reply& reply);
  absl::Status TakeSnapshot(const Snapshot& snapshot);

  RoundClient* const rounds_;
  const SendFrame send_;
  const bool screens_updates_;
  std::function<absl::Status()> while_encoding_ = absl::OkStatus;
  Arena arena_;
  Replica replica_;
  // Null unless the job keeps its best model.
  float* const best_;
  ResendBuffer resend_buffer_;
  // The chunks whose replies the present round still lacks.
  std::set<int> missing_;
  SnapshotExchange snapshots_;
  int64_t bests_copied_ = 0;
  // The rounds in the last model that the owners were asked to hash.
  int64_t hashed_rounds_ = 0;
};

}  // namespace tandem
