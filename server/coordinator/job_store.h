// The coordinator's state on disk: STATE_DIR/jobs/ID/ holds record.pb and model.safetensors. Each
// file is replaced whole, so a crash leaves the old one or the new. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "proto/record.pb.h"

namespace tandem {

class JobStore {
 public:
  // Makes the folder if need be, and keeps other coordinators out of it.
  static absl::StatusOr<std::unique_ptr<JobStore>> Open(const Path& state_dir);

  // Oldest first. Call it before Create.
  absl::StatusOr<std::vector<JobRecord>> LoadAll();
  // Stores a new, queued job. Its id is a serial number and a random part, so that it is not taken
  // for a job of another store.
  absl::StatusOr<JobRecord> Create(const Job& job);
  absl::Status Save(const JobRecord& record) const;

  Path ModelPath(const std::string& id) const { return jobs_ / id / "model.safetensors"; }

 private:
  JobStore(Path jobs, std::unique_ptr<FileLock> lock);

  Path jobs_;
  std::unique_ptr<FileLock> lock_;
  int64_t last_serial_ = 0;
};

}  // namespace tandem
