#include "common/net/renewal.h"

#include <openssl/x509.h>

#include <algorithm>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/config/address.h"
#include "common/net/authority.h"
#include "common/net/caller.h"
#include "common/net/rpc.h"
#include "common/net/tls.h"
#include "proto/access.grpc.pb.h"
#include "spdlog/spdlog.h"

namespace tandem {

Renewer AskCoordinator(const std::string& coordinators, const Access& access) {
  return [=](X509* /*old*/) -> absl::StatusOr<std::string> {
    absl::Status status;
    for (const std::string& address : SplitAddresses(coordinators)) {
      grpc::ClientContext context;
      SetTimeout(context, 2);
      RenewResponse response;
      status = FromRpc(Enrolment::NewStub(Dial(address, access))->Renew(&context, {}, &response));
      if (status.ok()) return response.certificate();
    }
    if (!absl::IsUnavailable(status)) return status;
    return absl::UnavailableError(ExplainOutage(status.message(), access));
  };
}

Renewer SignWith(const Path& authority) {
  return [=](X509* old) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const Authority signer, Authority::Open(authority));
    return signer.Recertify(old, LifetimeInDays(old));
  };
}

absl::Status RenewIfDue(const Path& folder, const Renewer& renewer) {
  if (folder.empty()) return absl::OkStatus();
  const Path file = folder / kCertificateFile;
  ASSIGN_OR_RETURN(const OpenSsl<X509> old, ReadCertificate(file));
  if (!Caller::Of(old.get()).Has(AccessRule::RENEW) ||
      NotAfter(old.get()) - UnixNow() > LifetimeInDays(old.get()) * kDay / 2)
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string pem, renewer(old.get()));
  const absl::StatusOr<OpenSsl<X509>> renewed = ParseCertificate(pem);
  if (!renewed.ok() ||
      EVP_PKEY_eq(X509_get0_pubkey(renewed->get()), X509_get0_pubkey(old.get())) != 1)
    return absl::DataLossError("the coordinator's answer is no certificate for this key");
  RETURN_IF_ERROR(WriteFile(file, pem, kPublicFile));
  spdlog::info("renewed the certificate {}", file.string());
  return absl::OkStatus();
}

std::unique_ptr<PeriodicTask> KeepRenewed(const Path& folder, Renewer renewer) {
  if (folder.empty()) return nullptr;
  const absl::StatusOr<OpenSsl<X509>> certificate = ReadCertificate(folder / kCertificateFile);
  const double lifetime = certificate.ok() ? LifetimeInDays(certificate->get()) * kDay : 0;
  const auto last = std::make_shared<absl::Status>();
  return std::make_unique<PeriodicTask>(
      std::clamp(lifetime / 20, 0.5, 60.0), [=, renewer = std::move(renewer)] {
        const absl::Status status = RenewIfDue(folder, renewer);
        if (std::exchange(*last, status) != status && !status.ok())
          spdlog::warn("cannot renew the certificate: {}", status.message());
      });
}

}  // namespace tandem
