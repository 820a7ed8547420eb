// One job on a shard: a SyncServer with its streams, the table if there is one, and the uploads of
// both.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "common/aggregate/sync_server.h"
#include "server/shard/dense/relay_demux.h"
#include "server/shard/table/table_host.h"
#include "server/streams/served_job.h"

namespace tandem {

class ShardJob final : public ServedJob {
 public:
  ShardJob(Assignment assignment, TaskHost* host);

  void Run() override;
  void End() override;
  void Update(const Assignment& assignment) override;
  TaskReport Report() const override;
  absl::Status Serve(const Open& open, WorkerStream& stream) override;

 private:
  absl::StatusOr<std::unique_ptr<SyncServer>> Prepare(const Assignment& first);
  void StoreCheckpoint(const Assignment& first, CheckpointShare share, const Cancelled& cancelled);

  // Call these with the lock held.
  void Attach(int index);
  absl::Status Follow();
  void CollectShare();
  void Fail(const absl::Status& status);

  TaskHost* const host_;
  TableHost table_;

  mutable std::mutex mutex_;
  // Signalled when the thread has work.
  std::condition_variable ordered_;
  Assignment assignment_;
  bool has_news_ = true;
  std::atomic<bool> ended_ = false;
  TaskReport report_;
  std::unique_ptr<SyncServer> owner_;
  std::unique_ptr<RelayDemux> demux_;
  StreamServer board_;
  std::optional<CheckpointShare> share_;
};

}  // namespace tandem
