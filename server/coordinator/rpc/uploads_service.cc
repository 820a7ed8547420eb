#include "common/net/rpc.h"
#include "proto/uploads.grpc.pb.h"
#include "server/coordinator/rpc/answer.h"
#include "server/coordinator/rpc/services.h"

namespace tandem {
namespace {

class UploadsService final : public Uploads::Service {
 public:
  explicit UploadsService(JobCoordinator* coordinator) : coordinator_(coordinator) {}

  grpc::Status Limits(grpc::ServerContext* /*context*/, const UploadLimitsRequest* /*request*/,
                      UploadLimits* limits) override {
    *limits = manager().limits();
    return grpc::Status::OK;
  }

  grpc::Status Offer(grpc::ServerContext* context, const OfferRequest* request,
                     OfferResponse* response) override {
    return Answer(manager().Offer(Caller::Of(*context).name, *request), response);
  }

  grpc::Status Send(grpc::ServerContext* context, grpc::ServerReader<FileSlice>* reader,
                    SendResponse* /*response*/) override {
    const Guard::Call call = coordinator_->guard().Watch(context);
    return ToRpc(Receive(Caller::Of(*context), *reader));
  }

  grpc::Status Fetch(grpc::ServerContext* context, const FetchRequest* request,
                     grpc::ServerWriter<FileSlice>* writer) override {
    return ToRpc(Give(context, AccessRule::SERVES, /*only_model=*/false, *request, *writer));
  }

  grpc::Status FetchModel(grpc::ServerContext* context, const FetchRequest* request,
                          grpc::ServerWriter<FileSlice>* writer) override {
    return ToRpc(Give(context, AccessRule::SHARES, /*only_model=*/true, *request, *writer));
  }

 private:
  UploadManager& manager() { return coordinator_->uploads().manager(); }

  absl::Status Receive(const Caller& caller, grpc::ServerReader<FileSlice>& reader) {
    FileSlice slice;
    if (!reader.Read(&slice)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const UploadId id, UploadId::Of(caller.name, slice.upload()));
    ASSIGN_OR_RETURN(const std::unique_ptr<UploadReceiver> receiver, manager().Receive(id));
    do {
      RETURN_IF_ERROR(receiver->Take(slice));
    } while (reader.Read(&slice));
    return absl::OkStatus();
  }

  absl::Status Give(grpc::ServerContext* context, AccessRule::Relation relation, bool only_model,
                    const FetchRequest& request, grpc::ServerWriter<FileSlice>& writer) {
    const Guard::Call call = coordinator_->guard().Watch(context);
    RETURN_IF_ERROR(coordinator_->Authorize(Caller::Of(*context), relation, request.job_id()));
    ASSIGN_OR_RETURN(const UploadId id, coordinator_->uploads().Find(request, only_model));
    // The job of an export may have ended, and so no longer keeps its uploads.
    ASSIGN_OR_RETURN(const UploadManager::Pins pins,
                     only_model ? manager().Use(id) : UploadManager::Pins());
    return manager().Fetch(id, request, [&](const FileSlice& slice) {
      return writer.Write(slice) ? absl::OkStatus() : absl::CancelledError("the caller has gone");
    });
  }

  JobCoordinator* coordinator_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewUploadsService(JobCoordinator* coordinator) {
  return std::make_unique<UploadsService>(coordinator);
}

}  // namespace tandem
