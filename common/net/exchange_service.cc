#include "common/net/exchange_service.h"

#include <utility>

#include "common/base/status.h"
#include "common/net/rpc.h"
#include "common/net/writer.h"

namespace tandem {
namespace {

class RpcStream final : public WorkerStream {
 public:
  RpcStream(grpc::ServerContext* context, grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* stream)
      : context_(context), stream_(stream) {}

  bool Read(WorkerFrame* frame) override { return stream_->Read(frame); }
  bool Write(const OwnerFrame& frame, bool more) override {
    // The first write waits until the call's metadata is out, so gRPC must not hold it back.
    const bool first = !std::exchange(written_, true);
    return stream_->Write(frame, WriteOptionsFor(more && !first));
  }
  void Cancel() override { context_->TryCancel(); }

 private:
  grpc::ServerContext* context_;
  grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* stream_;
  bool written_ = false;
};

}  // namespace

void ExchangeService::Add(const std::string& job_id, bool relay,
                          std::weak_ptr<StreamEndpoint> job) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(jobs_, [](const auto& entry) { return entry.second.expired(); });
  jobs_[{job_id, relay}] = std::move(job);
}

void ExchangeService::ForwardWith(std::shared_ptr<const ShardForwarder> forwarder) {
  const std::scoped_lock lock(mutex_);
  forwarder_ = std::move(forwarder);
}

std::shared_ptr<const ShardForwarder> ExchangeService::forwarder() {
  const std::scoped_lock lock(mutex_);
  return forwarder_;
}

grpc::Status ExchangeService::Echo(grpc::ServerContext* context, const EchoRequest* request,
                                   EchoResponse* response) {
  if (const auto others = forwarder()) {
    if (const auto status = others->Echo(context, *request, response)) return *status;
  }
  if (request->reply_bytes() < 0 || std::cmp_greater(request->reply_bytes(), kLargestPiece))
    return ToRpc(Invalid("an echo has at most ", kLargestPiece, " bytes"));
  response->mutable_ballast()->resize(request->reply_bytes());
  return grpc::Status::OK;
}

grpc::Status ExchangeService::Exchange(grpc::ServerContext* context,
                                       grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* stream) {
  const Guard::Call call(guard_, context);
  WorkerFrame first;
  if (!stream->Read(&first) || !first.has_open()) {
    return ToRpc(Invalid("a stream must start with an Open frame"));
  }
  // A relay or a shard has one incarnation for all its jobs, so that is no secret from other jobs'
  // workers.
  if (const Caller caller = Caller::Of(*context);
      (first.open().from_relay() || first.open().from_shard()) && !caller.Is(kServerName))
    return ToRpc(guard_->Refuse(
        caller, absl::PermissionDeniedError("only a server may be a relay or a shard")));
  if (const auto others = forwarder()) {
    if (const auto status = others->Exchange(context, first, stream)) return *status;
  }
  std::shared_ptr<StreamEndpoint> job;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = jobs_.find({first.open().job_id(), first.open().to_relay()});
        found != jobs_.end()) {
      job = found->second.lock();
    }
  }
  if (job == nullptr) return ToRpc(Invalid("the member at this address does not serve that job"));
  RpcStream adapter(context, stream);
  return ToRpc(job->Serve(first.open(), adapter));
}

}  // namespace tandem
