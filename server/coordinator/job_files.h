// Moves jobs' models and checkpoints between members, users and the store. Each job's slow work has
// a queue of its own, so no job waits for another's. Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/serial_queues.h"
#include "proto/control.pb.h"
#include "server/coordinator/cluster_state.h"
#include "server/coordinator/storage/checkpoint_store.h"
#include "server/coordinator/storage/model_assembly.h"

namespace tandem {

class JobFiles {
 public:
  explicit JobFiles(ClusterState* state) : state_(state) {}
  // Finishes the queued work, so that no unfinished checkpoint is left behind.
  ~JobFiles() { closing_ = true; }

  // Reads the file of the job's latest model. For a running job it waits for a fresh one, unless
  // the caller has `gone`.
  absl::Status Export(const std::string& job_id, absl::FunctionRef<bool()> gone, Store::Take take);
  absl::Status StorePiece(const ModelPiece& piece);
  // Unavailable asks the member to send the piece again.
  absl::Status StoreCheckpoint(const CheckpointPiece& piece, absl::FunctionRef<bool()> gone);
  absl::StatusOr<FilePiece> ReadCheckpoint(const ReadCheckpointRequest& request);

  // Call these two with the state's lock held.
  void OnChange(const JobRun& run, bool durable);
  // Looks for the newest checkpoint of each job that is about to start from one.
  void StartSearches();

 private:
  struct Upload {
    uint64_t request = 0;
    std::shared_ptr<ModelAssembly> assembly;
  };

  absl::Status KeepModel(const std::string& job_id, ModelAssembly::Commit commit);
  // Call these with the state's lock held.
  absl::StatusOr<CheckpointStore> CheckpointsOf(const JobRun& run);
  void DropUpload(const std::string& job_id);
  void Complete(std::shared_ptr<JobRun> run, CheckpointStore store, uint64_t number,
                Manifest manifest);
  void Prune(const JobRun& run, bool finished_too);

  ClusterState* const state_;
  // Under the state's lock, by job: models on their way, and whether the store is being searched.
  std::map<std::string, Upload> uploads_;
  std::set<std::string> searching_;
  // Under the state's lock. A running job's store stays open, with its connections and credentials.
  std::map<std::string, CheckpointStore> open_stores_;
  std::atomic<bool> closing_ = false;
  // By job. A model's work has a queue apart from that of the checkpoints.
  SerialQueues model_queues_;
  SerialQueues checkpoint_queues_;
};

}  // namespace tandem
