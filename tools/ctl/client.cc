#include "tools/ctl/client.h"

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "common/base/status.h"
#include "common/config/address.h"
#include "common/inputs/job_inputs.h"
#include "common/net/credentials.h"
#include "common/net/renewal.h"
#include "common/net/rpc.h"
#include "common/net/tls.h"
#include "common/net/user_credentials.h"
#include "proto/access.grpc.pb.h"
#include "proto/control.grpc.pb.h"
#include "worker/pretrained/export.h"
#include "worker/remote/remote_inputs.h"

namespace tandem {
namespace {

// Returns a function that makes that call on a channel.
template <typename Stub, typename Request, typename Response>
auto Rpc(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
         const Request& request, Response* response, double seconds = 5) {
  return [=](const std::shared_ptr<grpc::Channel>& channel) {
    grpc::ClientContext context;
    SetTimeout(context, seconds);
    return FromRpc((Stub(channel).*method)(&context, request, response));
  };
}

template <typename Request>
Request About(const std::string& job_id) {
  Request request;
  request.set_job_id(job_id);
  return request;
}

// A job that names an upload waits while the coordinator makes room for another's.
double PatienceFor(const Job& job) {
  const auto is_upload = [](const JobInput& input) {
    return input.path.starts_with(kUploadScheme);
  };
  return std::ranges::any_of(InputsOf(job), is_upload) ? 3600 : 5;
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const std::string& addresses, const Access& access) {
  Client client;
  client.addresses_ = FindCoordinator(addresses, access.credentials);
  RETURN_IF_ERROR(WithContext("the coordinator's address", CheckAddresses(client.addresses_)));
  client.access_ = {access.use_proxy, FindCredentials(access.credentials, client.addresses_)};
  RETURN_IF_ERROR(CheckCredentials(client.access_.credentials));
  // The certificate is still good, and the next command tries again.
  RenewIfDue(client.access_.credentials, AskCoordinator(client.addresses_, client.access_))
      .IgnoreError();
  for (const std::string& address : SplitAddresses(client.addresses_))
    client.channels_.push_back(Dial(address, client.access_));
  return client;
}

absl::Status Client::Call(bool repeatable,
                          absl::FunctionRef<absl::Status(const Channel&)> call) const {
  absl::Status status;
  for (size_t tries = repeatable ? channels_.size() : 1; tries > 0; --tries) {
    status = call(channels_[current_]);
    if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status)) break;
    current_ = (current_ + 1) % channels_.size();
  }
  return Explain(status);
}

absl::Status Client::Explain(const absl::Status& status) const {
  if (absl::IsUnimplemented(status)) {
    return Invalid(
        "the server at ", addresses_,
        " does not have the COORDINATOR role, or is of too old a release for this command");
  }
  if (absl::IsUnauthenticated(status)) return absl::PermissionDeniedError(status.message());
  if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status)) return status;
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot reach a coordinator at ", addresses_, " (", ExplainOutage(status.message(), access_),
      "); check that `tandem serve` or tandem-server runs there, or set --coordinator or "
      "TANDEM_COORDINATOR"));
}

absl::StatusOr<std::string> Client::Submit(const Job& job) const {
  // This call may not be repeated, so it goes to an address that has just answered.
  if (channels_.size() > 1) RETURN_IF_ERROR(Status().status());
  SubmitRequest request;
  *request.mutable_job() = job;
  SubmitResponse response;
  RETURN_IF_ERROR(Call(/*repeatable=*/false,
                       Rpc(&Coordinator::Stub::Submit, request, &response, PatienceFor(job))));
  return response.job_id();
}

absl::StatusOr<ClusterStatus> Client::Status(const std::string& job_id) const {
  ClusterStatus status;
  RETURN_IF_ERROR(Call(/*repeatable=*/true,
                       Rpc(&Coordinator::Stub::Status, About<StatusRequest>(job_id), &status)));
  return status;
}

absl::StatusOr<JobStatus> Client::Cancel(const std::string& job_id) const {
  auto request = About<CancelRequest>(job_id);
  request.set_no_wait(true);
  JobStatus status;
  RETURN_IF_ERROR(Call(/*repeatable=*/true, Rpc(&Coordinator::Stub::Cancel, request, &status)));
  return status;
}

absl::StatusOr<JobStatus> Client::CancelUnsaved(const std::string& job_id) const {
  auto request = About<CancelRequest>(job_id);
  request.set_save_seconds(0);
  JobStatus status;
  RETURN_IF_ERROR(Call(/*repeatable=*/true, Rpc(&Coordinator::Stub::Cancel, request, &status)));
  return status;
}

absl::Status Client::Resume(const std::string& job_id, const Job& job) const {
  RETURN_IF_ERROR(Status(job_id).status());
  auto request = About<ResumeRequest>(job_id);
  *request.mutable_job() = job;
  JobStatus status;
  return Call(/*repeatable=*/false,
              Rpc(&Coordinator::Stub::Resume, request, &status, PatienceFor(job)));
}

absl::StatusOr<JobStatus> Client::Share(const ShareRequest& request) const {
  JobStatus status;
  RETURN_IF_ERROR(Call(/*repeatable=*/true, Rpc(&Coordinator::Stub::Share, request, &status)));
  return status;
}

absl::StatusOr<Token> Client::Invite(const InviteRequest& request) const {
  InviteResponse response;
  RETURN_IF_ERROR(Call(/*repeatable=*/true, Rpc(&Enrolment::Stub::Invite, request, &response)));
  return response.token();
}

absl::StatusOr<RevokeResponse> Client::Revoke(const RevokeRequest& request) const {
  RevokeResponse response;
  RETURN_IF_ERROR(Call(/*repeatable=*/true, Rpc(&Enrolment::Stub::Revoke, request, &response)));
  return response;
}

absl::StatusOr<JobLog> Client::Logs(const std::string& job_id) const {
  JobLog log;
  RETURN_IF_ERROR(
      Call(/*repeatable=*/true, Rpc(&Coordinator::Stub::Logs, About<LogsRequest>(job_id), &log)));
  return log;
}

absl::StatusOr<JobTrace> Client::Trace(const std::string& job_id) const {
  JobTrace trace;
  RETURN_IF_ERROR(Call(/*repeatable=*/true,
                       Rpc(&Coordinator::Stub::Trace, About<TraceRequest>(job_id), &trace, 30)));
  return trace;
}

absl::StatusOr<ProbeResult> Client::Probe(const MemberStatus& member) const {
  ProbeRequest request;
  request.set_role(member.role());
  request.set_name(member.name());
  ProbeResult result;
  RETURN_IF_ERROR(
      Call(/*repeatable=*/false, Rpc(&Coordinator::Stub::Probe, request, &result, 600)));
  return result;
}

absl::Status Client::Ping() const {
  return Call(/*repeatable=*/true, [](const Channel& channel) {
    GetAuthorityResponse unused;
    absl::Status status =
        Rpc(&Enrolment::Stub::GetAuthority, GetAuthorityRequest(), &unused)(channel);
    // Only a coordinator has that call, and only one with the authority's key has an answer.
    const bool answered = absl::IsUnimplemented(status) || absl::IsFailedPrecondition(status);
    return answered ? absl::OkStatus() : status;
  });
}

absl::StatusOr<Path> Client::Export(const std::string& job_id, const Path& folder,
                                    const std::string& base) const {
  RETURN_IF_ERROR(Status(job_id).status());
  RETURN_IF_ERROR(MakeDirectories(folder));
  // The folder may hold the very model that the job started from, which an export still needs.
  const Path path = folder / absl::StrCat("model.safetensors.", getpid());
  // Made with the first piece, so that giving up on a long wait leaves nothing behind.
  std::unique_ptr<AtomicFile> file;
  grpc::ClientContext context;
  const auto reader =
      Coordinator::NewStub(channels_[current_])->Export(&context, About<ExportRequest>(job_id));
  int64_t size = 0;
  for (FilePiece piece; reader->Read(&piece); size += std::ssize(piece.data())) {
    if (file == nullptr) {
      ASSIGN_OR_RETURN(file, AtomicFile::Create(path, kPrivateFile));
    }
    RETURN_IF_ERROR(file->WriteAt(size, piece.data()));
  }
  RETURN_IF_ERROR(Explain(FromRpc(reader->Finish())));
  if (file == nullptr) return absl::DataLossError("the coordinator's copy of the model is empty");
  RETURN_IF_ERROR(file->Commit());
  RemoteInputs remote({.uploads = UploadSource{addresses_, access_, job_id, /*for_export=*/true}});
  return remote.WithOwnNames(
      PublishModel(path, folder, base, std::bind_front(&RemoteInputs::FetchModel, &remote)));
}

}  // namespace tandem
