#include "server/coordinator/storage/record_writer.h"

#include <algorithm>
#include <utility>

#include "common/base/clock.h"
#include "spdlog/spdlog.h"

namespace tandem {

RecordWriter::RecordWriter(Save save, double stall_seconds)
    : save_(std::move(save)), stall_seconds_(stall_seconds) {}

void RecordWriter::Write(JobRecord record) {
  const std::string id = record.status().id();
  const std::scoped_lock lock(mutex_);
  Unstored& unstored = unstored_[id];
  if (!unstored.pending()) unstored.pending_since = Now();
  unstored.record = std::move(record);
  unstored.version = ++last_version_;
  StartWriting(id, unstored);
}

void RecordWriter::RetryFailed() {
  const std::scoped_lock lock(mutex_);
  for (auto& [id, unstored] : unstored_) StartWriting(id, unstored);
}

void RecordWriter::StartWriting(const std::string& job_id, Unstored& unstored) {
  if (std::exchange(unstored.writing, true)) return;
  queues_.Push(job_id, [this, job_id] { WriteLatest(job_id); });
}

void RecordWriter::WriteLatest(const std::string& job_id) {
  std::unique_lock lock(mutex_);
  Unstored& unstored = unstored_.at(job_id);
  const JobRecord record = unstored.record;
  const uint64_t version = unstored.version;
  lock.unlock();
  const absl::Status saved = save_(record);
  lock.lock();
  if (!saved.ok() && unstored.error.empty()) spdlog::error("job {}: {}", job_id, saved.message());
  unstored.error = saved.message();
  unstored.tried_version = version;
  unstored.writing = false;
  if (unstored.version != version) {
    StartWriting(job_id, unstored);
  } else if (saved.ok()) {
    unstored_.erase(job_id);
  }
  written_.notify_all();
}

bool RecordWriter::Await(absl::Span<const std::string> job_ids, double seconds) {
  std::unique_lock lock(mutex_);
  std::map<std::string, uint64_t> awaited;
  for (const std::string& id : job_ids) {
    if (unstored_.contains(id)) awaited[id] = unstored_.at(id).version;
  }
  const auto settled = [this](const auto& job) {
    const auto found = unstored_.find(job.first);
    return found == unstored_.end() || found->second.tried_version >= job.second ||
           Now() - found->second.pending_since > stall_seconds_;
  };
  return written_.wait_for(lock, Seconds(seconds),
                           [&] { return std::ranges::all_of(awaited, settled); });
}

bool RecordWriter::IsPending(const std::string& job_id) const {
  const std::scoped_lock lock(mutex_);
  return unstored_.contains(job_id) && unstored_.at(job_id).pending();
}

bool RecordWriter::AnyIsPending() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(unstored_, [](const auto& job) { return job.second.pending(); });
}

bool RecordWriter::IsStored(const std::string& job_id) const {
  const std::scoped_lock lock(mutex_);
  return !unstored_.contains(job_id);
}

std::string RecordWriter::ErrorOf(const std::string& job_id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = unstored_.find(job_id);
  return found == unstored_.end() ? "" : found->second.error;
}

}  // namespace tandem
