// The coordinator's state in its store: jobs/ID/ holds record.pb and model.safetensors. Each is
// replaced whole, so a crash leaves the old one or the new. Only NewRecord is not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/daemon.pb.h"
#include "proto/record.pb.h"
#include "server/store/store.h"

namespace tandem {

class JobStore {
 public:
  // Makes `state_dir` if need be, and keeps other coordinators out of it.
  static absl::StatusOr<std::unique_ptr<JobStore>> Open(const ServerConfig& config);

  const std::shared_ptr<Store>& store() const { return store_; }

  // Oldest first. Call it before NewRecord.
  absl::StatusOr<std::vector<JobRecord>> LoadAll();
  // Of a new, queued job. Its id is a serial number and a random part, so that it is not taken for
  // a job of another store.
  JobRecord NewRecord(const Job& job);
  absl::Status Save(const JobRecord& record) const;

  // A model is put together in this file, and then kept.
  Path ModelPath(const std::string& id) const { return state_dir_ / ModelKey(id); }
  absl::Status KeepModel(const std::string& id) const;
  absl::Status ReadModel(const std::string& id, Store::Take take) const {
    return store_->Read(ModelKey(id), take);
  }

 private:
  JobStore(Path state_dir, std::unique_ptr<FileLock> lock, std::shared_ptr<Store> store);
  static std::string ModelKey(const std::string& id) { return "jobs/" + id + "/model.safetensors"; }

  Path state_dir_;
  std::unique_ptr<FileLock> lock_;
  std::shared_ptr<Store> store_;
  int64_t last_serial_ = 0;
  // Keeps uploads in order.
  mutable std::mutex keeping_;
};

}  // namespace tandem
