// Passes the calls that come to a coordinator's port on to the other shards of its machine, so
// that a firewall needs only that port open. Thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/net/access.h"
#include "proto/data.grpc.pb.h"

namespace tandem {

class ShardForwarder {
 public:
  // The addresses of the shard of that name, or none if its calls are not to be passed on.
  using Find = std::function<std::vector<std::string>(const std::string& shard)>;

  ShardForwarder(Find find, Access access) : find_(std::move(find)), access_(std::move(access)) {}

  // Each returns nothing if the call is not for another shard. `first` has been read from `caller`.
  std::optional<grpc::Status> Exchange(
      grpc::ServerContext* context, const WorkerFrame& first,
      grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* caller) const;
  std::optional<grpc::Status> Echo(grpc::ServerContext* context, const EchoRequest& request,
                                   EchoResponse* response) const;

 private:
  // Makes `call` at each of the shard's addresses, until one is reached.
  std::optional<grpc::Status> Forward(
      const grpc::ServerContext& context, const std::string& shard,
      const std::function<grpc::Status(Shard::Stub&, grpc::ClientContext&)>& call) const;

  const Find find_;
  const Access access_;
};

}  // namespace tandem
