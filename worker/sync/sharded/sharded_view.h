// Lets a model run on parameters that are spread over the workers. It gathers each unit ahead of
// its use, and scatters its gradient while the backward pass goes on. All workers must make the
// same passes. Its calls wait for the network; after an error they return at once, and status()
// has the cause.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "worker/sync/sharded/collectives.h"
#include "worker/sync/sharded/device_staging_buffer.h"
#include "worker/sync/sharded/gather_schedule.h"
#include "worker/sync/state_dict.h"

namespace tandem {

class ShardedView final : public ParameterView {
 public:
  // This worker's chunks, on the device.
  struct Part {
    const StateDict::Positions* positions;
    const float* weights;
    // The sums that end here are added to it.
    float* gradient;
    // All of them.
    float* statistics;
  };

  // `plan` and `collectives` must outlive it.
  ShardedView(const Job& job, const Plan* plan, int rank, GatherSchedule trip, Part part,
              Collectives* collectives, Arena& arena);

  // Chooses the kind of the passes to come. A test gets the weights as they are, whatever the
  // codec.
  void SetTraining(bool training) { training_ = training; }
  // Does this worker's share of a pass for which it has no batch.
  absl::Status SitOutPass();
  // Waits until the gradient of its chunks is whole.
  absl::Status AwaitSums();
  // Between passes: brings all workers the `values` for that range of the parameters, each from its
  // owner and in the pull codec.
  absl::Status Allgather(int64_t offset, int64_t size, float* values);
  const absl::Status& status() const { return status_; }
  DeviceStagingBuffer& staging() { return staging_; }

  absl::Status BeginPass() override;
  const float* Values(int tensor) override;
  ops::ConstTensor Operand(int tensor) override;
  float* Gradient(int tensor) override;
  float* Statistic(int tensor) override {
    return part_.statistics + (trip_.offsets[tensor] - parameters_);
  }
  void GradientDone(int tensor) override;

 private:
  // Where a unit and a chunk overlap.
  struct Segment {
    // But for its turn and its payload.
    Piece piece;
    // In the unit, and in the part of the worker that owns it.
    int64_t in_unit;
    int64_t in_part;
  };
  struct DueSum {
    Piece name;
    int64_t in_part;
  };

  int visits() const {
    return training_ ? static_cast<int>(trip_.visits.size()) : trip_.forward_visits;
  }
  // Of that range of the parameters. Their pieces are numbered from `first_index`.
  std::vector<Segment> SegmentsOf(int64_t offset, int64_t size, int first_index) const;
  Piece NameOf(const Segment& segment, int visit) const;
  // Starts the gathering of a piece that this worker owns.
  absl::Status Send(Piece piece, const float* values);
  absl::Status Offer(int visit);
  absl::Status NextVisit(bool wanted);
  // With no `gradient` this worker adds nothing to the sums.
  absl::Status Scatter(int unit, const float* gradient);
  absl::Status TakeSums(bool all);

  const Plan* plan_;
  int rank_;
  int64_t parameters_;
  int parts_;
  Codec codec_;
  GatherSchedule trip_;
  Part part_;
  Collectives* collectives_;
  Device* device_;
  float* pool_;
  // For a model in bf16: a copy of the values in the pool, at the same places.
  ops::Tensor rounded_pool_;
  DeviceStagingBuffer staging_;
  // By unit.
  std::vector<std::vector<Segment>> segments_;
  absl::Status status_;

  bool training_ = false;
  // In this pass: its first turn, the reads and visits made, the visits whose own pieces have been
  // sent, and the values of those that are still to be made.
  int64_t turn_ = 0;
  size_t reads_ = 0;
  int visited_ = 0;
  int offered_ = 0;
  int64_t ahead_ = 0;
  // By unit: its tensors whose gradients are complete.
  std::vector<int> done_;
  std::deque<DueSum> due_;
};

}  // namespace tandem
