// A relay's work on the chunks of one owner. It sends its workers' pushes on as one, their weighted
// mean, and hands each of them the one reply. All other frames pass through as they are.
//
// Where rounds close at a quorum, a sum does not wait for a worker that is late, whose push then
// goes on by itself. Under a lossy codec it has a residual, as a worker does. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/aggregate/frame_handler.h"
#include "common/aggregate/hop_sum.h"
#include "common/aggregate/quorum.h"
#include "proto/job.pb.h"

namespace tandem {

class ChunkRelay final : public RelayHandler {
 public:
  ChunkRelay(const Job& job, Context context);

  absl::StatusOr<OutgoingFrames> Connect(const Open& open) override;
  OutgoingFrames Disconnect(int rank) override;
  absl::StatusOr<OutgoingFrames> Receive(int rank, WorkerFrame frame, double now) override;
  absl::StatusOr<OutgoingFrames> ReceiveFromOwner(const OwnerFrame& frame) override;
  absl::Status Tick(double now) override;

 private:
  struct Chunk {
    // By rank. A worker that has had a reply from an earlier owner may be a round ahead.
    std::map<int, HopInput> arrivals;
    // The last round that was sent on, and the last reply.
    int64_t sent = -1;
    std::optional<Reply> reply;
    std::vector<float> residual;
  };

  void Forward(int rank, WorkerFrame frame) const;
  absl::StatusOr<Chunk*> Find(int index);
  absl::Status TakePushForQuorum(int rank, WorkerFrame frame, Chunk& chunk, double now);
  absl::Status MergeIfDue(int index, Chunk& chunk, double now);
  absl::Status Merge(int index, Chunk& chunk, double now);

  const Context context_;
  const std::vector<int> ranks_;
  const Codec codec_;
  const OuterRule rule_;
  const uint64_t seed_;
  const bool has_quorum_;
  Quorum quorum_{/*share=*/0};
  std::map<int, Chunk> chunks_;
};

}  // namespace tandem
