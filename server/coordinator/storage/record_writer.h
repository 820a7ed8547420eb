// Stores jobs' records in the background, so that a slow store blocks no caller and no other job.
// Of the versions of a record that wait, only the latest is written. Thread-safe.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/base/serial_queues.h"
#include "proto/record.pb.h"

namespace tandem {

class RecordWriter {
 public:
  using Save = std::function<absl::Status(const JobRecord&)>;

  // A change that has waited for `stall_seconds` is no longer awaited. The destructor finishes all
  // writes.
  RecordWriter(Save save, double stall_seconds);

  void Write(JobRecord record);
  void RetryFailed();

  // Waits up to `seconds` until what has been written for these jobs so far is stored, and returns
  // whether it is. A write that has failed or stalled counts as stored here, since a store that is
  // full or away must not stop a job.
  bool Await(absl::Span<const std::string> job_ids, double seconds);
  // Whether no write of the latest record has ended yet: of that job, or of any.
  bool IsPending(const std::string& job_id) const;
  bool AnyIsPending() const;
  // Whether the store has the job's latest record.
  bool IsStored(const std::string& job_id) const;
  // Empty unless the last write of the job's record has failed.
  std::string ErrorOf(const std::string& job_id) const;

 private:
  struct Unstored {
    bool pending() const { return tried_version < version; }

    JobRecord record;
    // Of `record`, and of the last one that a write has ended for.
    uint64_t version = 0;
    uint64_t tried_version = 0;
    bool writing = false;
    // When `version` last moved ahead of `tried_version`.
    double pending_since = 0;
    std::string error;
  };

  // Call it with the lock held.
  void StartWriting(const std::string& job_id, Unstored& unstored);
  void WriteLatest(const std::string& job_id);

  const Save save_;
  const double stall_seconds_;
  mutable std::mutex mutex_;
  std::condition_variable written_;
  uint64_t last_version_ = 0;
  std::map<std::string, Unstored> unstored_;
  SerialQueues queues_;
};

}  // namespace tandem
