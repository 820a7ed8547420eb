// One job on a shard: a SyncServer with its streams, the table if there is one, and the uploads of
// both.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "common/aggregate/sync_server.h"
#include "common/base/periodic_task.h"
#include "common/base/spare_threads.h"
#include "common/membership/task.h"
#include "server/shard/dense/relay_demux.h"
#include "server/shard/table/table_host.h"

namespace tandem {

class ShardJob final : public JobSession, public StreamEndpoint {
 public:
  ShardJob(Assignment assignment, TaskHost* host, Access access);

  // The task's thread.
  void Run();

  TaskReport Report() const override;
  absl::Status Serve(const Open& open, WorkerStream& stream) override;

 private:
  absl::Status Prepare(const Assignment& first);
  absl::Status FollowOrders(const Assignment& first);
  // Returns the share of a checkpoint, if one has become due.
  absl::StatusOr<std::optional<CheckpointShare>> Follow(const Assignment& orders);
  // Call these with the lock held.
  void Attach(int index);
  void CollectShare();
  // It takes the lock.
  void Tick();

  TableHost table_;

  mutable std::mutex mutex_;
  std::unique_ptr<SyncServer> owner_;
  std::unique_ptr<RelayDemux> demux_;
  StreamServer streams_;
  std::optional<CheckpointShare> share_;
  // These two call Tick, and so end before all else.
  SpareThreads sum_threads_;
  std::optional<PeriodicTask> ticker_;
};

}  // namespace tandem
