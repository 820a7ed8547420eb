// Leads each stream that comes to a shard, a relay or a worker to its job. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "common/net/guard.h"
#include "common/net/shard_forwarder.h"
#include "common/net/stream_server.h"
#include "proto/data.grpc.pb.h"

namespace tandem {

class ExchangeService final : public Shard::Service {
 public:
  // The guard must outlive it.
  explicit ExchangeService(Guard* guard = nullptr) : guard_(guard) {}

  // From now on, the calls for other shards go there.
  void ForwardWith(std::shared_ptr<const ShardForwarder> forwarder);
  // The job is served for as long as it lives, and each stream keeps it alive.
  void Add(const std::string& job_id, bool relay, std::weak_ptr<StreamEndpoint> job);

  grpc::Status Exchange(grpc::ServerContext* context,
                        grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* stream) override;
  grpc::Status Echo(grpc::ServerContext* context, const EchoRequest* request,
                    EchoResponse* response) override;

 private:
  std::shared_ptr<const ShardForwarder> forwarder();

  Guard* const guard_;
  std::mutex mutex_;
  std::shared_ptr<const ShardForwarder> forwarder_;
  // By id, and whether it is the relay's.
  std::map<std::pair<std::string, bool>, std::weak_ptr<StreamEndpoint>> jobs_;
};

}  // namespace tandem
