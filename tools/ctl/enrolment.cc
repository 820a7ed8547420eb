#include "tools/ctl/enrolment.h"

#include <unistd.h>

#include <array>
#include <iostream>
#include <system_error>
#include <thread>

#include "common/base/clock.h"
#include "common/base/sha256.h"
#include "common/base/status.h"
#include "common/config/address.h"
#include "common/net/authority.h"
#include "common/net/caller.h"
#include "common/net/rpc.h"
#include "common/net/tls.h"
#include "common/net/user_credentials.h"
#include "proto/access.grpc.pb.h"

namespace tandem {
namespace {

// The key waits here until it has its certificate.
constexpr char kNewKeyFile[] = "new-key.pem";
// The hash of the token that the credentials are from.
constexpr char kTokenFile[] = "token.sha256";
constexpr double kEnrolPatienceSeconds = 10;

// Makes the call at each of the token's addresses in turn, until one of them answers.
absl::Status CallCoordinator(
    const Token& token,
    absl::FunctionRef<grpc::Status(const std::string& address, grpc::ClientContext*)> call) {
  const std::vector<std::string> addresses = SplitAddresses(token.coordinator());
  const double deadline = Now() + kEnrolPatienceSeconds;
  for (size_t attempt = 0;; ++attempt) {
    grpc::ClientContext context;
    SetTimeout(context, 5);
    absl::Status status = FromRpc(call(addresses[attempt % addresses.size()], &context));
    if (absl::IsResourceExhausted(status) || absl::IsUnauthenticated(status))
      return absl::PermissionDeniedError(status.message());
    if (absl::IsUnimplemented(status))
      return Invalid("the server at ", token.coordinator(), " is no coordinator");
    if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status)) return status;
    if (Now() > deadline && attempt + 1 >= addresses.size()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "cannot reach a coordinator at ", token.coordinator(), " (",
          ExplainOutage(status.message(), {}),
          "); open that port, or make a token with another `tandem invite --address`"));
    }
    std::this_thread::sleep_for(Seconds(0.2));
  }
}

// Only the certificate that has the token's hash is returned, whatever else the server has sent.
absl::StatusOr<std::string> FetchAuthority(const Token& token, bool use_proxy) {
  GetAuthorityResponse response;
  RETURN_IF_ERROR(CallCoordinator(token, [&](const std::string& address, auto* context) {
    return Enrolment::NewStub(DialAnonymously(address, use_proxy, ""))
        ->GetAuthority(context, {}, &response);
  }));
  const absl::StatusOr<OpenSsl<X509>> authority = ParseCertificate(response.certificate());
  if (authority.ok() && AuthorityHash(authority->get()) == token.authority_hash())
    return CertificatePem(authority->get());
  return absl::PermissionDeniedError(
      absl::StrCat("the server at ", token.coordinator(),
                   " is not of the cluster that made this token, and was not shown it"));
}

absl::Status CheckReplaceable(const Token& token, const Path& folder, bool use_proxy) {
  if (!Exists(folder / kKeyFile)) return absl::OkStatus();
  const auto refuse = [&](const std::string& holds) {
    return absl::AlreadyExistsError(absl::StrCat(
        folder.string(), " holds ", holds,
        ", so the token is still unused; choose another home folder with --dir or TANDEM_HOME"));
  };
  if (Exists(folder / kAuthorityKeyFile)) return refuse("a coordinator");
  const absl::StatusOr<OpenSsl<X509>> authority = ReadCertificate(folder / kAuthorityFile);
  if (authority.ok() && AuthorityHash(authority->get()) != token.authority_hash())
    return refuse("the credentials of another cluster");
  if (!CheckCredentials(folder).ok()) return absl::OkStatus();
  absl::Status accepted = CallCoordinator(token, [&](const std::string& address, auto* context) {
    GetAuthorityResponse unused;
    return Enrolment::NewStub(Dial(address, {use_proxy, folder}))
        ->GetAuthority(context, {}, &unused);
  });
  if (absl::IsPermissionDenied(accepted)) return absl::OkStatus();
  RETURN_IF_ERROR(accepted);
  ASSIGN_OR_RETURN(const OpenSsl<X509> own, ReadCertificate(folder / kCertificateFile));
  return refuse("the working credentials of " + Caller::Of(own.get()).name);
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return HolderNameFrom(name.data());
}

}  // namespace

Path FolderOfRole(const Path& home, const std::string& role) {
  return home / (Authority::IsDaemon(role) ? role : kUserFolder);
}

absl::Status Enrol(const Token& token, const Path& folder, bool use_proxy,
                   absl::FunctionRef<absl::Status(const std::string& name)> prepare) {
  RETURN_IF_ERROR(MakePrivateDirectory(folder));
  ASSIGN_OR_RETURN(const auto lock, FileLock::Acquire(folder / "join.lock", /*wait=*/true));
  const bool from_this_token =
      ReadFile(folder / kTokenFile).value_or("") == Sha256Of(token.secret());
  if (from_this_token && !Exists(folder / kNewKeyFile) && Exists(folder / kKeyFile))
    return CheckCredentials(folder);
  RETURN_IF_ERROR(CheckReplaceable(token, folder, use_proxy));
  ASSIGN_OR_RETURN(const std::string authority, FetchAuthority(token, use_proxy));
  ASSIGN_OR_RETURN(const OpenSsl<EVP_PKEY> key, ReadOrMakeKey(folder / kNewKeyFile));
  EnrolRequest request;
  request.set_secret(token.secret());
  request.set_public_key(PublicKeyPem(key.get()));
  request.set_name(HostName());
  EnrolResponse response;
  RETURN_IF_ERROR(CallCoordinator(token, [&](const std::string& address, auto* context) {
    return Enrolment::NewStub(DialAnonymously(address, use_proxy, authority))
        ->Enrol(context, request, &response);
  }));
  const absl::StatusOr<OpenSsl<X509>> certificate = ParseCertificate(response.certificate());
  RETURN_IF_ERROR(WithContext("the coordinator's answer", certificate.status()));
  const std::string name = Caller::Of(certificate->get()).name;

  RETURN_IF_ERROR(prepare(name));
  RETURN_IF_ERROR(WriteFile(folder / kTokenFile, Sha256Of(token.secret())));
  RETURN_IF_ERROR(WriteFile(folder / kAuthorityFile, authority, kPublicFile));
  RETURN_IF_ERROR(WriteFile(folder / kCertificateFile, response.certificate(), kPublicFile));
  std::error_code error;
  std::filesystem::rename(folder / kNewKeyFile, folder / kKeyFile, error);
  if (error)
    return absl::ErrnoToStatus(error.value(), "cannot write " + (folder / kKeyFile).string());
  std::cerr << absl::StrCat("Joined as the ", token.role(), " ", name, ", with the credentials in ",
                            folder.string(), "\n");
  return CheckCredentials(folder);
}

absl::StatusOr<Path> EnrolUser(const Token& token, const Path& home, bool use_proxy) {
  if (Authority::IsDaemon(token.role()))
    return Invalid("that token is for a ", token.role(), ", which joins with `tandem join`");
  Path folder = FolderOfRole(home, token.role());
  RETURN_IF_ERROR(Enrol(token, folder, use_proxy, [&](const std::string& /*name*/) {
    return WriteFile(folder / kCoordinatorFile, token.coordinator());
  }));
  return folder;
}

}  // namespace tandem
