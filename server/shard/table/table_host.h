// One job's part of a table on a shard: a TableServer with its streams. It has a lock of its own,
// so that rows and chunks do not wait for each other. Thread-safe.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "common/membership/task.h"
#include "common/net/stream_server.h"
#include "server/shard/table/table_server.h"

namespace tandem {

// Until Start(), and so for a job with no table, it does nothing.
class TableHost {
 public:
  // `host` is used only until End().
  explicit TableHost(TaskHost* host);

  // `checkpoint` may be null.
  absl::Status Start(const Assignment& first, const CheckpointReader* checkpoint);
  void Follow(const Plan& plan);
  void End();

  absl::Status Serve(const Open& open, WorkerStream& stream) {
    return stream_server_.Serve(open, stream);
  }
  void AddTo(TaskReport& report) const;

  // The rows' values as they are now. Training goes on while they are read, and the stream must not
  // outlive this host.
  RowStream Values();
  // Waits until the table stands where the share's checkpoint is taken, and gives the share a
  // stream of the whole rows. Returns false if the wait was cancelled.
  bool AddRows(CheckpointShare& share, const Cancelled& cancelled);

 private:
  // Call these with the lock held.
  void OnFrame();
  RowStream StreamOf(TableServer::Snapshot snapshot);

  TaskHost* const host_;
  mutable std::mutex mutex_;
  std::unique_ptr<TableServer> owner_;
  int index_ = 0;
  StreamServer stream_server_;
  std::condition_variable moved_;
  bool was_full_ = false;
};

}  // namespace tandem
