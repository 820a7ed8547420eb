// A job's models and checkpoints: when they are asked for, and what their outcome means for it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/coordinator/job/job_run.h"

namespace tandem {

// Of a model's file.
struct StoredFile {
  // Of its flat buffer and of its table. The model's is the sum of the two.
  uint64_t hash = 0;
  uint64_t table_hash = 0;
  int64_t table_rows = 0;
};

struct FoundCheckpoint {
  std::string name;
  Manifest manifest;
};

// The store has been searched for the checkpoint to start from. `skipped` says why newer ones will
// not do.
void OnSearched(JobRun& run, uint64_t search, absl::StatusOr<std::optional<FoundCheckpoint>> found,
                const std::vector<std::string>& skipped);

// Asks the members for the model, unless they have been asked already.
void RequestModel(JobRun& run);
// The outcome of a request: what was stored, or why it could not be.
void OnModelStored(JobRun& run, uint64_t request, const absl::StatusOr<StoredFile>& file);
// For a job whose rounds are over: asks for what is not stored yet, or else ends the job. A
// model that keeps failing is given up: the job fails if its last checkpoint holds the model, and
// otherwise waits for an export to ask again.
void StoreResultsOrEnd(JobRun& run);

bool WantsCheckpoint(const JobRun& run, uint64_t number);
// Whether that checkpoint is open, and has no manifest of its model yet.
bool AwaitsModelOf(const JobRun& run, uint64_t number);
void OnPieceStored(JobRun& run, const CheckpointPiece& piece);
// Returns the manifest to store, when that was the last member's share.
std::optional<Manifest> OnShare(JobRun& run, uint64_t number, uint64_t ticket,
                                const Manifest& share);
// Whether a file of that checkpoint, which the store has answered with `status`, is to be written
// again. If so, the job's status gets a warning.
bool RetriesCheckpointFile(JobRun& run, uint64_t number, const absl::Status& status);
// One of the checkpoint's manifests has been stored, or it or one of its files could not be.
void OnCheckpointStored(JobRun& run, uint64_t number, const absl::StatusOr<Manifest>& manifest);

}  // namespace tandem
