// One job on a relay. For each shard it has an Upstream for chunks, and one for hot rows.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "common/membership/task.h"
#include "common/net/access.h"
#include "common/net/dialed_stream.h"
#include "common/net/stream_server.h"

namespace tandem {

class RelayJob final : public JobSession, public StreamEndpoint {
 public:
  RelayJob(Assignment assignment, TaskHost* host, Access access);

  // The task's thread.
  void Run();

  TaskReport Report() const override;
  absl::Status Serve(const Open& open, WorkerStream& stream) override;

 private:
  // A RelayHandler between its workers' streams and its own stream to the shard.
  struct Upstream {
    explicit Upstream(TaskHost* host);
    void Take(const Assignment& orders, int owner, bool rows, DialedStream::Arrival arrival);

    TaskHost* const host;
    mutable std::mutex mutex;
    RelayStatus status;
    std::unique_ptr<RelayHandler> handler;
    StreamServer stream_server;
    // What the shard has sent amiss, or has refused.
    absl::Status failure;
  };

  // Call these with the lock held.
  void CloseStreams();
  void Follow(const Assignment& assignment);
  // It takes the locks.
  void Tick();

  const Access access_;

  mutable std::mutex mutex_;
  Plan plan_;
  // By shard, and whether they are for rows. They outlast generations, with their counts.
  std::map<std::pair<std::string, bool>, Upstream> upstreams_;
  std::deque<DialedStream> streams_;
};

}  // namespace tandem
