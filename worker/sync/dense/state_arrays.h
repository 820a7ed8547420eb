// A worker's state on its device, as named arrays that are cut as the model is. It copies them to
// and from snapshots and checkpoints.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "common/checkpoint/checkpoint.h"
#include "kernels/device.h"
#include "proto/data.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

class StateArrays {
 public:
  struct Array {
    const char* name;
    float* values;
    // Whether all workers have the same one, and whether it covers the statistics too.
    bool shared;
    bool whole_model;
  };

  // Arrays that are null are left out. `plan` must outlive it. With `positions` they hold only some
  // chunks: it says where, by each one's offset in the model.
  using Positions = std::map<int64_t, int64_t>;
  StateArrays(const Plan* plan, Device* device, std::vector<Array> arrays,
              std::optional<Positions> positions = std::nullopt);

  // The shared arrays' part in that snapshot's chunk.
  absl::Status Pack(Snapshot& snapshot) const;
  absl::Status Unpack(const Snapshot& snapshot) const;

  // One worker saves the shared arrays, and each its own.
  absl::Status Save(int rank, bool shared_too, CheckpointShare& share) const;
  // Loads the shared arrays, or only the models among them, and the own arrays of that `rank`.
  absl::Status Load(const CheckpointReader& checkpoint, bool models_only,
                    std::optional<int> rank) const;

 private:
  std::vector<Array> In(const Plan::Chunk& chunk, bool shared_only) const;

  const Plan* plan_;
  Device* device_;
  std::vector<Array> arrays_;
  std::optional<Positions> positions_;
};

}  // namespace tandem
