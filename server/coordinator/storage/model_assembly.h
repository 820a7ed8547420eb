// Builds a safetensors file from chunks and rows that arrive in any order, from any members,
// without holding the model in memory. Thread-safe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/checkpoint/safetensors.h"
#include "server/coordinator/job/stored_files.h"

namespace tandem {

class ModelAssembly {
 public:
  // Gives the file its name, unless it has been abandoned.
  using Commit = absl::FunctionRef<absl::Status()>;
  // Called once the file is whole. It commits the file, and puts it into the store.
  using Keep = std::function<absl::Status(Commit)>;

  ModelAssembly(Plan plan, ModelCard card, Path path, Keep keep);

  // Describes the file with the last piece, when it appears. A repeat changes nothing.
  absl::StatusOr<std::optional<StoredFile>> Add(const ModelPiece& piece);
  // With a table, no piece has a place until each shard has said how many rows it has. Add waits a
  // moment for that, and then the sender is to try again.
  static absl::Status TooEarly() { return absl::UnavailableError("not all shards have begun"); }
  // After this no chunk is taken, so the file cannot replace a newer one. The destructor removes
  // what has been written.
  void Abandon() { abandoned_ = true; }

 private:
  struct Shard {
    std::optional<int64_t> rows;
    int64_t written = 0;
    // Its first row's place among all.
    int64_t first = 0;
  };

  absl::Status Check(const ModelPiece& piece) const;
  absl::Status Begin();
  absl::Status WriteChunk(const ModelPiece& piece);
  absl::Status WriteRows(const ModelPiece& piece);

  const Plan plan_;
  const Path path_;
  const ModelCard card_;
  const Keep keep_;

  std::mutex mutex_;
  std::atomic<bool> abandoned_ = false;
  std::unique_ptr<AtomicFile> file_;
  std::condition_variable counted_;
  int64_t header_bytes_ = 0;
  std::vector<bool> written_;
  // Empty without a table.
  std::vector<Shard> shards_;
  // Chunks and rows.
  int64_t missing_;
  StoredFile stored_;
};

}  // namespace tandem
