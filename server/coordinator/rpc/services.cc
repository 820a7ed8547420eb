#include "server/coordinator/rpc/services.h"

#include <utility>

#include "common/net/rpc.h"
#include "proto/control.grpc.pb.h"

namespace tandem {
namespace {

template <typename T>
grpc::Status Answer(absl::StatusOr<T> result, T* response) {
  if (!result.ok()) return ToRpc(result.status());
  *response = *std::move(result);
  return grpc::Status::OK;
}

class CoordinatorService final : public Coordinator::Service {
 public:
  explicit CoordinatorService(JobCoordinator* coordinator) : coordinator_(coordinator) {}

  grpc::Status Submit(grpc::ServerContext* /*context*/, const SubmitRequest* request,
                      SubmitResponse* response) override {
    return Answer(coordinator_->Submit(request->job()), response->mutable_job_id());
  }

  grpc::Status Status(grpc::ServerContext* /*context*/, const StatusRequest* request,
                      ClusterStatus* response) override {
    return Answer(coordinator_->Status(request->job_id()), response);
  }

  grpc::Status Cancel(grpc::ServerContext* context, const CancelRequest* request,
                      JobStatus* response) override {
    return Answer(coordinator_->Cancel(*request, [=] { return context->IsCancelled(); }), response);
  }

  grpc::Status Resume(grpc::ServerContext* /*context*/, const ResumeRequest* request,
                      JobStatus* response) override {
    return Answer(coordinator_->Resume(*request), response);
  }

  grpc::Status Logs(grpc::ServerContext* /*context*/, const LogsRequest* request,
                    JobLog* response) override {
    return Answer(coordinator_->Logs(request->job_id()), response);
  }

  grpc::Status Join(grpc::ServerContext* /*context*/, const JoinRequest* request,
                    SubmitResponse* response) override {
    return Answer(coordinator_->Join(*request), response->mutable_job_id());
  }

  grpc::Status Trace(grpc::ServerContext* context, const TraceRequest* request,
                     JobTrace* response) override {
    return Answer(coordinator_->diagnostics().Trace(request->job_id(),
                                                    [=] { return context->IsCancelled(); }),
                  response);
  }

  grpc::Status Probe(grpc::ServerContext* context, const ProbeRequest* request,
                     ProbeResult* response) override {
    return Answer(
        coordinator_->diagnostics().Probe(*request, [=] { return context->IsCancelled(); }),
        response);
  }

  grpc::Status Export(grpc::ServerContext* context, const ExportRequest* request,
                      grpc::ServerWriter<FilePiece>* writer) override {
    const auto gone = [=] { return context->IsCancelled(); };
    return ToRpc(coordinator_->files().Export(request->job_id(), gone, [=](std::string_view data) {
      FilePiece piece;
      piece.set_data(data);
      return writer->Write(piece) ? absl::OkStatus() : absl::CancelledError("the caller has gone");
    }));
  }

 private:
  JobCoordinator* coordinator_;
};

class MembershipService final : public Membership::Service {
 public:
  explicit MembershipService(JobCoordinator* coordinator) : coordinator_(coordinator) {}

  grpc::Status Heartbeat(grpc::ServerContext* /*context*/, const MemberReport* report,
                         Orders* orders) override {
    return Answer(coordinator_->Heartbeat(*report), orders);
  }

  grpc::Status StoreModel(grpc::ServerContext* /*context*/, grpc::ServerReader<ModelPiece>* reader,
                          StoreModelResponse* /*response*/) override {
    absl::Status status;
    for (ModelPiece piece; status.ok() && reader->Read(&piece);) {
      status = coordinator_->files().StorePiece(piece);
    }
    return ToRpc(status);
  }

  grpc::Status StoreCheckpoint(grpc::ServerContext* context, const CheckpointPiece* piece,
                               StoreCheckpointResponse* /*response*/) override {
    return ToRpc(
        coordinator_->files().StoreCheckpoint(*piece, [=] { return context->IsCancelled(); }));
  }

  grpc::Status ReadCheckpoint(grpc::ServerContext* /*context*/,
                              const ReadCheckpointRequest* request, FilePiece* piece) override {
    return Answer(coordinator_->files().ReadCheckpoint(*request), piece);
  }

 private:
  JobCoordinator* coordinator_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewCoordinatorService(JobCoordinator* coordinator) {
  return std::make_unique<CoordinatorService>(coordinator);
}

std::unique_ptr<grpc::Service> NewMembershipService(JobCoordinator* coordinator) {
  return std::make_unique<MembershipService>(coordinator);
}

}  // namespace tandem
