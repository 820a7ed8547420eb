#include "common/net/shard_forwarder.h"

#include <thread>

#include "common/net/rpc.h"

namespace tandem {
namespace {

// Marks a call that has been passed on once. A shard that advertised the coordinator's own address
// would otherwise have it go round for ever.
constexpr char kForwardedKey[] = "tandem-forwarded";

}  // namespace

std::optional<grpc::Status> ShardForwarder::Forward(
    const grpc::ServerContext& context, const std::string& shard,
    const std::function<grpc::Status(Shard::Stub&, grpc::ClientContext&)>& call) const {
  if (context.client_metadata().contains(kForwardedKey)) return std::nullopt;
  std::optional<grpc::Status> status;
  for (const std::string& address : find_(shard)) {
    // The call to the shard is cancelled with the caller's.
    const std::unique_ptr<grpc::ClientContext> onward =
        grpc::ClientContext::FromServerContext(context);
    onward->AddMetadata(kForwardedKey, "1");
    status = call(*Shard::NewStub(Dial(address, access_)), *onward);
    if (status->error_code() != grpc::UNAVAILABLE) break;
  }
  return status;
}

std::optional<grpc::Status> ShardForwarder::Exchange(
    grpc::ServerContext* context, const WorkerFrame& first,
    grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* caller) const {
  if (first.open().to_relay()) return std::nullopt;
  return Forward(*context, first.open().owner(), [&](Shard::Stub& stub, grpc::ClientContext& call) {
    const auto shard = stub.Exchange(&call);
    OwnerFrame reply;
    if (!shard->Write(first) || !shard->Read(&reply)) return shard->Finish();
    // Only a cancellation ends a Read that waits, so each direction ends the other that way.
    std::thread replies([&] {
      while (caller->Write(reply) && shard->Read(&reply)) {
      }
      context->TryCancel();
    });
    for (WorkerFrame frame; caller->Read(&frame) && shard->Write(frame);) {
    }
    call.TryCancel();
    replies.join();
    shard->Finish();
    return grpc::Status::CANCELLED;
  });
}

std::optional<grpc::Status> ShardForwarder::Echo(grpc::ServerContext* context,
                                                 const EchoRequest& request,
                                                 EchoResponse* response) const {
  return Forward(*context, request.shard(), [&](Shard::Stub& stub, grpc::ClientContext& call) {
    return stub.Echo(&call, request, response);
  });
}

}  // namespace tandem
