// All that a worker keeps of a job besides its counts, as named arrays on its device that are cut
// as the model is. Snapshots, checkpoints, exports and hashes all read it. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/optim/optimizer.h"
#include "kernels/device.h"
#include "worker/sync/round_client.h"

namespace tandem {

// State that Tandem stores and passes on without reading it. tandem.h describes the three.
struct OpaqueState {
  // It goes with snapshots and checkpoints, and the others with checkpoints alone.
  std::string shared;
  std::string optimizer;
  std::string own;
};

class StateDict {
 public:
  enum class Scope : uint8_t {
    // All workers have the same values.
    kReplicated,
    kPerWorker,
    // Each chunk is at its owner; see SetPartition.
    kPartitioned,
  };
  struct Array {
    // Checkpoints store it under this name.
    std::string_view name;
    float* values;
    Scope scope;
    // It holds a model, statistics included. Any other array covers only the parameters.
    bool is_model = false;
  };
  // By a chunk's offset in the model: its place in a partitioned array.
  using Positions = std::map<int64_t, int64_t>;

  // The global model, and in a job that keeps its best, that one.
  static constexpr std::string_view kModel = "model";
  static constexpr std::string_view kBest = "best";

  // `plan` and all that is added must outlive the dict.
  StateDict(const Plan* plan, int rank, Device* device)
      : plan_(plan), rank_(rank), device_(device) {}
  StateDict(const StateDict&) = delete;
  StateDict& operator=(const StateDict&) = delete;

  // An array with null values is left out.
  void Add(Array array);
  void AddOptimizer(Optimizer& optimizer, Scope scope);
  void SetOpaque(OpaqueState* opaque) { opaque_ = opaque; }
  // The chunks that this worker holds. Those of another owner are copies, which it loads but does
  // not save.
  void SetPartition(Positions positions) { positions_ = std::move(positions); }

  OpaqueState& opaque() { return *opaque_; }
  const float* values(std::string_view name) const { return Find(name).values; }

  // The replicated arrays' part in that snapshot's chunk, and their counts in its progress.
  absl::Status Pack(Snapshot& snapshot) const;
  absl::Status Unpack(const Snapshot& snapshot);

  // Adds to a share that has this worker's counts. The worker whose share has the job's progress
  // saves what is replicated.
  absl::Status Save(CheckpointShare& share) const;
  // What the checkpoint lacks becomes zero, except that statistics keep their values.
  absl::Status Load(const ResumePoint& point);

  // Passes on the chunks of that model, by index: all of them, or of a partitioned one its own.
  absl::Status ReadModel(std::string_view name,
                         absl::FunctionRef<void(int, std::vector<float>)> take) const;
  // Sets the hashes of the global model.
  absl::Status Hash(EvalPartial& eval_partial) const;

 private:
  const Array& Find(std::string_view name) const;
  // Null if the array has no values of that chunk here.
  float* Locate(const Array& array, const Plan::Chunk& chunk) const;
  bool IsCopy(const Array& array, const Plan::Chunk& chunk) const {
    return array.scope == Scope::kPartitioned && chunk.owner() != rank_;
  }
  int64_t SharedUpdates() const { return updates_scope_ == Scope::kPerWorker ? 0 : *updates_; }

  const Plan* plan_;
  int rank_;
  Device* device_;
  std::vector<Array> arrays_;
  Positions positions_;
  // The optimizer's count of updates and the opaque state are these two unless others are added.
  int64_t no_updates_ = 0;
  OpaqueState no_opaque_;
  int64_t* updates_ = &no_updates_;
  Scope updates_scope_ = Scope::kPerWorker;
  OpaqueState* opaque_ = &no_opaque_;
};

}  // namespace tandem
