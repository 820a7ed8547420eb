#include "tools/ctl/client.h"

#include <utility>

#include "common/base/status.h"
#include "common/config/address.h"
#include "common/net/rpc.h"
#include "proto/control.grpc.pb.h"

namespace tandem {
namespace {

template <typename Request, typename Response>
absl::Status Call(const std::shared_ptr<grpc::Channel>& channel,
                  grpc::Status (Coordinator::Stub::*method)(grpc::ClientContext*, const Request&,
                                                            Response*),
                  const Request& request, Response* response) {
  grpc::ClientContext context;
  SetTimeout(context, 5);
  return FromRpc((*Coordinator::NewStub(channel).*method)(&context, request, response));
}

template <typename Request>
Request About(const std::string& job_id) {
  Request request;
  request.set_job_id(job_id);
  return request;
}

}  // namespace

Client::Client(std::string address, std::shared_ptr<grpc::Channel> channel)
    : address_(std::move(address)), channel_(std::move(channel)) {}

absl::StatusOr<Client> Client::Connect(const std::string& address, bool use_proxy) {
  RETURN_IF_ERROR(WithContext("the coordinator's address", Address::Parse(address).status()));
  return Client(address, Dial(address, use_proxy));
}

absl::Status Client::Explain(const absl::Status& status) const {
  if (absl::IsUnimplemented(status)) {
    return Invalid("the server at ", address_, " does not have the COORDINATOR role");
  }
  if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status)) return status;
  // gRPC's message ends with the cause.
  const std::string_view message = status.message();
  const size_t last_part = message.rfind(": ");
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot reach a coordinator at ", address_, " (",
      last_part == std::string_view::npos ? message : message.substr(last_part + 2),
      "); check that tandem-server runs there, or set --coordinator or TANDEM_COORDINATOR"));
}

absl::StatusOr<std::string> Client::Submit(const Job& job) const {
  SubmitRequest request;
  *request.mutable_job() = job;
  SubmitResponse response;
  RETURN_IF_ERROR(Explain(Call(channel_, &Coordinator::Stub::Submit, request, &response)));
  return response.job_id();
}

absl::StatusOr<ClusterStatus> Client::Status(const std::string& job_id) const {
  ClusterStatus status;
  RETURN_IF_ERROR(
      Explain(Call(channel_, &Coordinator::Stub::Status, About<StatusRequest>(job_id), &status)));
  return status;
}

absl::StatusOr<JobStatus> Client::Cancel(const std::string& job_id) const {
  JobStatus status;
  RETURN_IF_ERROR(
      Explain(Call(channel_, &Coordinator::Stub::Cancel, About<CancelRequest>(job_id), &status)));
  return status;
}

absl::StatusOr<Path> Client::Export(const std::string& job_id, const Path& folder) const {
  RETURN_IF_ERROR(MakeDirectories(folder));
  Path path = folder / "model.safetensors";
  // Made with the first piece, so that giving up on a long wait leaves nothing behind.
  std::unique_ptr<AtomicFile> file;
  grpc::ClientContext context;
  const auto reader =
      Coordinator::NewStub(channel_)->Export(&context, About<ExportRequest>(job_id));
  int64_t size = 0;
  for (FilePiece piece; reader->Read(&piece); size += std::ssize(piece.data())) {
    if (file == nullptr) {
      ASSIGN_OR_RETURN(file, AtomicFile::Create(path));
    }
    RETURN_IF_ERROR(file->WriteAt(size, piece.data()));
  }
  RETURN_IF_ERROR(Explain(FromRpc(reader->Finish())));
  if (file == nullptr) return absl::DataLossError("the coordinator's copy of the model is empty");
  RETURN_IF_ERROR(file->Commit());
  return path;
}

}  // namespace tandem
