#include "server/coordinator/rpc/services.h"

#include <utility>

#include "common/net/rpc.h"
#include "proto/control.grpc.pb.h"
#include "server/coordinator/rpc/answer.h"

namespace tandem {
namespace {

// Calls `handle` if the caller is what `relation` says to the job.
grpc::Status IfAllowed(const JobCoordinator& coordinator, const grpc::ServerContext& context,
                       AccessRule::Relation relation, const std::string& job_id,
                       absl::FunctionRef<grpc::Status()> handle) {
  const absl::Status allowed = coordinator.Authorize(Caller::Of(context), relation, job_id);
  return allowed.ok() ? handle() : ToRpc(allowed);
}

class CoordinatorService final : public Coordinator::Service {
 public:
  explicit CoordinatorService(JobCoordinator* coordinator) : coordinator_(coordinator) {}

  grpc::Status Submit(grpc::ServerContext* context, const SubmitRequest* request,
                      SubmitResponse* response) override {
    return Answer(coordinator_->Submit(Caller::Of(*context), request->job()),
                  response->mutable_job_id());
  }

  grpc::Status Status(grpc::ServerContext* /*context*/, const StatusRequest* request,
                      ClusterStatus* response) override {
    return Answer(coordinator_->Status(request->job_id()), response);
  }

  grpc::Status Cancel(grpc::ServerContext* context, const CancelRequest* request,
                      JobStatus* response) override {
    return IfAllowed(*coordinator_, *context, AccessRule::SHARES, request->job_id(), [&] {
      return Answer(coordinator_->Cancel(*request, [=] { return context->IsCancelled(); }),
                    response);
    });
  }

  grpc::Status Resume(grpc::ServerContext* context, const ResumeRequest* request,
                      JobStatus* response) override {
    return IfAllowed(*coordinator_, *context, AccessRule::SHARES, request->job_id(), [&] {
      return Answer(coordinator_->Resume(Caller::Of(*context), *request), response);
    });
  }

  grpc::Status Share(grpc::ServerContext* context, const ShareRequest* request,
                     JobStatus* response) override {
    return Answer(coordinator_->Share(Caller::Of(*context), *request), response);
  }

  grpc::Status Logs(grpc::ServerContext* /*context*/, const LogsRequest* request,
                    JobLog* response) override {
    return Answer(coordinator_->Logs(request->job_id()), response);
  }

  grpc::Status Join(grpc::ServerContext* context, const JoinRequest* request,
                    SubmitResponse* response) override {
    return Answer(coordinator_->Join(Caller::Of(*context), *request), response->mutable_job_id());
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
    const Guard::Call call = coordinator_->guard().Watch(context);
    const auto gone = [=] { return context->IsCancelled(); };
    const auto send = [=](std::string_view data) {
      FilePiece piece;
      piece.set_data(data);
      return writer->Write(piece) ? absl::OkStatus() : absl::CancelledError("the caller has gone");
    };
    return IfAllowed(*coordinator_, *context, AccessRule::SHARES, request->job_id(), [&] {
      return ToRpc(coordinator_->files().Export(request->job_id(), gone, send));
    });
  }

 private:
  JobCoordinator* coordinator_;
};

class MembershipService final : public Membership::Service {
 public:
  explicit MembershipService(JobCoordinator* coordinator) : coordinator_(coordinator) {}

  grpc::Status Heartbeat(grpc::ServerContext* context, const MemberReport* report,
                         Orders* orders) override {
    return Answer(coordinator_->Heartbeat(Caller::Of(*context), *report), orders);
  }

  grpc::Status StoreModel(grpc::ServerContext* context, grpc::ServerReader<ModelPiece>* reader,
                          StoreModelResponse* /*response*/) override {
    const Guard::Call call = coordinator_->guard().Watch(context);
    const Caller caller = Caller::Of(*context);
    absl::Status status;
    for (ModelPiece piece; status.ok() && reader->Read(&piece);) {
      status = coordinator_->Authorize(caller, AccessRule::SERVES, piece.job_id());
      if (status.ok()) status = coordinator_->files().StorePiece(piece);
    }
    return ToRpc(status);
  }

  grpc::Status StoreCheckpoint(grpc::ServerContext* context, const CheckpointPiece* piece,
                               StoreCheckpointResponse* /*response*/) override {
    return IfAllowed(*coordinator_, *context, AccessRule::SERVES, piece->job_id(), [&] {
      return ToRpc(
          coordinator_->files().StoreCheckpoint(*piece, [=] { return context->IsCancelled(); }));
    });
  }

  grpc::Status ReadCheckpoint(grpc::ServerContext* context, const ReadCheckpointRequest* request,
                              FilePiece* piece) override {
    return IfAllowed(*coordinator_, *context, AccessRule::SERVES, request->job_id(),
                     [&] { return Answer(coordinator_->files().ReadCheckpoint(*request), piece); });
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
