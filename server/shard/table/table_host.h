// One job's part of a table on a shard: a TableServer with its streams, to workers and to other
// shards. It has a lock of its own, so that rows and chunks do not wait for each other.
// Thread-safe.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "common/base/periodic_task.h"
#include "common/membership/task.h"
#include "common/net/dialed_stream.h"
#include "common/net/stream_server.h"
#include "server/shard/table/table_server.h"

namespace tandem {

// Until Start(), and so for a job with no table, it does nothing. One thread calls Start, Follow
// and End.
class TableHost {
 public:
  // `host` is used only until End().
  TableHost(TaskHost* host, Access access);

  // `checkpoint` may be null.
  absl::Status Start(const Assignment& first, const CheckpointReader* checkpoint);
  void Follow(const Assignment& orders);
  void End();

  absl::Status Serve(const Open& open, WorkerStream& stream) {
    return (open.from_shard() ? from_shards_ : from_workers_).Serve(open, stream);
  }
  void AddTo(TaskReport& report) const;

  // The rows' values as they are now. Training goes on while they are read, and the stream must not
  // outlive this host. A shard that lacks some of its rows gives none.
  std::optional<RowStream> Values();
  // Waits until the table stands where the share's checkpoint is taken, and gives the share a
  // stream of the whole rows. Returns false if the wait was cancelled.
  bool AddRows(CheckpointShare& share, const Cancelled& cancelled);

 private:
  // These three take the lock.
  void CloseStreamsToBackups();
  void TakeFromBackup(int owner, DialedStream::Arrival arrival);
  void Tick();
  // Call these with the lock held.
  void OpenStreams(const std::string& job_id);
  void OnFrame();
  RowStream StreamOf(std::unique_ptr<TableSnapshot> snapshot);

  TaskHost* const host_;
  const Access access_;
  mutable std::mutex mutex_;
  std::unique_ptr<TableServer> server_;
  CheckpointOrder checkpoint_order_;
  StreamServer from_workers_;
  StreamServer from_shards_;
  std::condition_variable moved_;
  // As of the last frame.
  bool was_full_ = false;
  int64_t backup_events_ = 0;
  // By owner, for the streams to backups that have opened.
  std::map<int, std::shared_ptr<DialedStream::Outbox>> outboxes_;
  // These two call back, and so end before all else.
  std::deque<DialedStream> to_backups_;
  std::optional<PeriodicTask> ticker_;
};

}  // namespace tandem
