// An owner's side of the protocol for one job: a worker's frame in, a frame for all workers out.
// Not thread-safe: its shard serialises calls.
//
// For each chunk it keeps `published`, the model that every worker also has, and `unpublished`, the
// summed updates that the pull codec has not carried yet. It encodes `unpublished` once a round,
// and adds to `published` exactly what the workers will decode. Statistics travel whole, and their
// mean replaces the last one.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/codec/codec.h"
#include "common/sync/policy.h"
#include "common/sync/reducer.h"
#include "common/sync/referee.h"
#include "kernels/cpu/host_memory.h"
#include "proto/data.pb.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

class Owner {
 public:
  // The owner with that `index` in `plan`, which must outlive it.
  static absl::StatusOr<std::unique_ptr<Owner>> Create(const Job& job, const Plan* plan, int index);

  // Returns the frame to send to every worker, if this one completes a chunk or an evaluation. A
  // repeat changes nothing, and neither does a malformed frame, which is InvalidArgument. `now` is
  // when it came, in seconds.
  absl::StatusOr<std::optional<OwnerFrame>> Receive(int rank, WorkerFrame frame, double now = 0);

  // The bytes of `rank`'s pushes that wait for other workers' pushes.
  int64_t HeldBytes(int rank) const { return held_bytes_[rank]; }
  // Empty for another owner's chunk. Only for a job in which OwnersHoldModel.
  absl::Span<const float> Published(int chunk) const;
  ShardStatus Status() const;

 private:
  struct Chunk {
    Reducer reducer;
    absl::Span<float> unpublished;
    absl::Span<float> published;
    // Of the outer optimizer, if it has momentum.
    absl::Span<float> velocity;
    int64_t round = 0;
    int64_t examples = 0;
    // The round that ends the job, once that is known.
    std::optional<int64_t> last_round;
    // Of the open round: whether a push asked to end, the least that one kept, and when each came.
    bool last = false;
    int kept = 0;
    std::vector<double> arrivals;
  };

  Owner(const Job& job, const Plan* plan, int index);
  absl::StatusOr<std::optional<OwnerFrame>> ReceivePush(int rank, Push& push, double now);
  absl::StatusOr<OwnerFrame> Publish(int index, Chunk& chunk);
  void TakeOuterStep(Chunk& chunk, float rate) const;
  absl::Cord EncodeUnpublished(int index, Chunk& chunk) const;
  void Count(Chunk& chunk, const std::vector<int64_t>& samples, Reply& reply);
  void HashReplica(int64_t rounds);

  const Plan* plan_;
  int index_;
  bool holds_model_;
  Policy policy_;
  int batch_size_;
  float outer_momentum_;
  Codec pull_codec_;
  uint64_t pull_seed_;
  Milestones milestones_;
  // Only at the owner of chunk 0.
  std::optional<Referee> referee_;
  std::unique_ptr<float, cpu::FreeDeleter> memory_;
  // By index in the plan.
  std::map<int, Chunk> chunks_;
  std::vector<int64_t> held_bytes_;
  int64_t replies_ = 0;
  ShardStatus status_;
};

}  // namespace tandem
