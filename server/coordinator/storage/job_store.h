// The coordinator's state in its store: jobs/ID/ holds record.pb and model.safetensors. Each is
// replaced whole, so a crash leaves the old one or the new. Thread-safe.
//
// Empty blobs under index/ let a coordinator start without reading every job that has ended. They
// are written after the record of an ended job, and removed before that of a resumed one. A job
// that is asked for by its id is read whatever the index says.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/store/s3_store.h"
#include "proto/daemon.pb.h"
#include "proto/record.pb.h"

namespace tandem {

// The store that a server's config names. It is not yet touched.
absl::StatusOr<std::shared_ptr<Store>> StoreOf(const ServerConfig& config,
                                               const S3Options& options);

class JobStore {
 public:
  struct Loaded {
    JobRecord record;
    // It has ended, and could not be entered in the index, so it is due to be saved again.
    bool lacks_index = false;
  };

  // Makes `state_dir` if need be, and keeps other coordinators out of it.
  static absl::StatusOr<std::unique_ptr<JobStore>> Open(const Path& state_dir,
                                                        std::shared_ptr<Store> store);

  const std::shared_ptr<Store>& store() const { return store_; }

  // The jobs that the index does not show as ended, and the latest `ended` of those that it does,
  // oldest first. It completes the index. Call it before NewRecord.
  absl::StatusOr<std::vector<Loaded>> LoadCurrent(int ended);
  // NotFound if there is no such job, whatever text `id` is.
  absl::StatusOr<JobRecord> Load(const std::string& id) const;
  // The ids of the ended jobs of guests that may have this name, newest first.
  absl::StatusOr<std::vector<std::string>> EndedGuestJobs(const std::string& name) const;

  // Of a new, queued job. Its id is a serial number and a random part, so that it is not taken for
  // a job of another store.
  JobRecord NewRecord(const Job& job);
  // One call at a time for each job.
  absl::Status Save(const JobRecord& record) const;

  // A model is put together in this file, and then kept, by one call at a time for each job.
  Path ModelPath(const std::string& id) const { return state_dir_ / ModelKey(id); }
  absl::Status KeepModel(const std::string& id) const;
  absl::Status ReadModel(const std::string& id, Store::Take take) const {
    return store_->Read(ModelKey(id), take);
  }

 private:
  JobStore(Path state_dir, std::unique_ptr<FileLock> lock, std::shared_ptr<Store> store);
  static std::string ModelKey(const std::string& id) { return "jobs/" + id + "/model.safetensors"; }
  absl::Status IndexAsEnded(const JobRecord& record) const;

  Path state_dir_;
  std::unique_ptr<FileLock> lock_;
  std::shared_ptr<Store> store_;
  std::atomic<int64_t> last_serial_ = 0;
};

}  // namespace tandem
