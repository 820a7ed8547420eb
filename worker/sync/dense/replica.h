// A worker's copy of the global model, and the arithmetic of a push and of a merge, on its device.
//
// When weight changes are pushed, with q the decoded push:
//
//   push:    residual = decay * residual + the change in the weights since the last push - q
//            weights = global_weights + compensation * q + keep * residual
//   merge:   global_weights += reply;  weights += reply - compensation * q
//
// When gradients are pushed, the weights are the global model, the gradient goes through the same
// residual, and a merge leaves the workers' mean gradient in its place.
//
// Statistics are pushed whole, as raw floats, and their mean replaces the global ones. A chunk
// of them that has not changed is pushed empty, so a constant one costs no bytes.
//
// A round's chunks are coded in batches. On a GPU a round has at most 8, so that it takes few
// launches, and on the CPU each chunk is one, so that it stays in the cache.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "common/aggregate/outer_rule.h"
#include "common/aggregate/policy.h"
#include "common/codec/device_coder.h"
#include "kernels/arena.h"
#include "kernels/transfer.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

class Replica {
 public:
  // Takes its buffers from `arena`, whose status the caller checks. `plan` and the model's
  // flat buffers must outlive it.
  Replica(const Job& job, const Plan* plan, int rank, float* weights, float* gradient,
          Arena& arena);

  // Takes the weights as they are for the first global model.
  void Start();
  // The reverse, once `global_weights` has been loaded.
  void FollowGlobalWeights();

  // Takes the global statistics as known to the owners.
  absl::Status HashStatistics();

  // Chooses the chunks and the density of the next push. `kept` is for Codec::Keeping.
  // A `whole` push is raw, and leaves no residual.
  void Begin(int64_t round, int kept, bool whole = false);
  // Chooses the chunks of a round that has no push of this worker's. An earlier push stays in
  // flight.
  void Pass(int64_t round);

  // Of the steps that the push would add to the residual: their norm, and their Sketch.
  struct Measure {
    double norm;
    std::string sketch;
  };
  absl::StatusOr<Measure> MeasureUpdate();
  // Whether the push would be free of NaNs and infinities. It changes nothing. A `measure` of this
  // push may spare it a pass over the parameters.
  absl::StatusOr<bool> UpdateIsFinite(const std::optional<Measure>& measure = std::nullopt);
  // Multiplies those steps by `scale`, and leaves the statistics out of the push.
  void ScaleUpdate(float scale);
  // Passes each chunk's index and payload to `send`, in ascending order, while the next chunk is
  // encoded. Without `has_steps` the payloads are empty. A device with memory of its own has all
  // its work queued first, and `while_encoding` may then queue a gradient to run beside it.
  absl::Status Encode(bool has_steps, absl::FunctionRef<absl::Status()> while_encoding,
                      absl::FunctionRef<void(int, const absl::Cord&)> send);

  // Checks the reply for one chunk of the round. The last of a batch starts its copy to the device.
  absl::Status Accept(int index, int kept, const absl::Cord& payload);
  // Applies the reply, once every chunk of it is in. If the last push is `counted` by now, which it
  // first is in a round of its own fragment, its compensation ends.
  void Merge(bool counted = true);

  // The global model on the device: what is evaluated and exported.
  float* global_weights() const { return global_weights_; }
  // Null where gradients are pushed with no loss.
  float* residual() const { return residual_; }
  // As for a DeviceCoder.
  const absl::Status& status() const { return coder_.status(); }

 private:
  // A chunk's place is its position among the round's. These are the places from `first` to `end`.
  struct Range {
    int first;
    int end;
  };

  // The buffers of one batch, in which its chunks' bytes lie end to end. A push is kept until its
  // reply, whose merge takes the compensation out again.
  struct Slot {
    Mirror<uint8_t> push;
    Mirror<uint8_t> reply;
  };

  // One chunk in this round.
  struct Exchange {
    int batch;
    // Until its batch is complete.
    std::optional<absl::Cord> reply;
    // For Codec::Keeping, and absent if the reply is empty.
    std::optional<int> reply_kept;
    // Where its bytes start in the slot's buffers.
    int64_t push_at = 0;
    int64_t reply_at = 0;
  };

  const Plan::Chunk& ChunkAt(int place) const { return plan_->chunks(chunks_[place]); }
  // The offset and the size of the values in the chunks from place `first` to `end`.
  std::pair<int64_t, int64_t> ValuesOf(Range range) const;
  // Likewise for the round's parameters, which come before any statistics.
  std::pair<int64_t, int64_t> ParametersOfRound() const;
  Codec PushCodecOf(int place) const;
  void QueueEncode(int batch);
  // For chunks of one batch whose replies are all of that density.
  void MergeRun(Range run, int kept);
  absl::StatusOr<absl::Cord> TakeWhole(int place);
  // Remembers the bytes of a chunk of statistics, and returns whether they are new.
  bool NoteStatistics(int chunk, std::string_view bytes);

  const Plan* plan_;
  Policy policy_;
  OuterRule rule_;
  Codec push_codec_;
  Codec pull_codec_;
  uint64_t push_seed_;
  int64_t values_;
  Device* device_;
  DeviceCoder coder_;
  float* weights_;
  float* gradient_;
  float* global_weights_;
  float* residual_;
  Mirror<int32_t> non_finite_;
  // For MeasureUpdate: the sums of that many lanes, and then their sums of squares.
  int64_t lanes_;
  Mirror<float> lane_sums_;
  // As many as a round has batches.
  std::vector<Slot> slots_;
  int64_t round_ = 0;
  int kept_ = 0;
  bool whole_ = false;
  bool scaled_ = false;
  // Whether the slots hold a push whose compensation is in the weights.
  bool pushed_ = false;
  std::vector<int> chunks_;
  std::vector<Exchange> exchanges_;
  std::vector<Range> batches_;
  // By chunk: the hash of the statistics as they last were in the weights after a push or a merge.
  std::map<int, uint64_t> statistics_hashes_;
};

}  // namespace tandem
