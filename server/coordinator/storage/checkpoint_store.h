// One job's checkpoints in a store: jobs/ID/checkpoints/NAME/ holds the parts and, once it is
// complete, the manifest. That may name files of a table's rows in earlier folders. Thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/checkpoint/checkpoint.h"
#include "common/store/store.h"
#include "proto/control.pb.h"
#include "server/coordinator/job/stored_files.h"

namespace tandem {

class CheckpointStore {
 public:
  // In the store that the job names, and otherwise in `own`.
  static absl::StatusOr<CheckpointStore> Open(const std::string& job_id, const Job& job,
                                              std::shared_ptr<Store> own);

  // Tries the store, and keeps any other cluster's job of the same id out of the folder.
  absl::Status Claim(uint64_t cluster) const;
  absl::Status PutPart(const CheckpointPiece& piece) const;
  absl::Status PutManifest(uint64_t number, const Manifest& manifest) const;
  absl::StatusOr<std::string> Get(const std::string& checkpoint, const std::string& file) const;

  // The newest one that is whole, with all its parts read. `skipped` gets a warning for each newer
  // one. It is an error if all are damaged, or if one is of a newer format.
  absl::StatusOr<std::optional<FoundCheckpoint>> FindNewest(
      std::vector<std::string>& skipped) const;
  // The global model in that one, as a safetensors file.
  absl::Status ReadModel(Store::Take take) const;
  // Of those up to that number, removes the unfinished ones, and all that are older than the
  // newest `keep` sound ones, apart from the files that those name.
  absl::Status Prune(uint64_t number, int keep) const;

 private:
  CheckpointStore(std::shared_ptr<Store> store, const std::string& job_id)
      : store_(std::move(store)), job_("jobs/" + job_id + "/"), folder_(job_ + "checkpoints/") {}

  // The reader must not outlive this object.
  absl::StatusOr<CheckpointReader> OpenReader(const std::string& name) const;

  std::shared_ptr<Store> store_;
  std::string job_;
  std::string folder_;
};

}  // namespace tandem
