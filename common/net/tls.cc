#include "common/net/tls.h"

#include <utility>

#include "absl/strings/match.h"
#include "common/net/credentials.h"
#include "common/net/guard.h"
#include "common/net/rpc.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/security/tls_certificate_provider.h"
#include "grpcpp/security/tls_credentials_options.h"

namespace tandem {
namespace {

namespace tls = grpc::experimental;

class GuardCheck final : public grpc::AuthMetadataProcessor {
 public:
  explicit GuardCheck(Guard* guard) : guard_(guard) {}

  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext* connection,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    const auto found = metadata.find(":path");
    const std::string_view path =
        found == metadata.end() ? "" : std::string_view(found->second.data(), found->second.size());
    return ToRpc(guard_->Admit(Caller::Of(*connection), path));
  }

 private:
  Guard* const guard_;
};

void Watch(std::shared_ptr<tls::CertificateProviderInterface> provider,
           tls::TlsCredentialsOptions& options) {
  options.set_certificate_provider(std::move(provider));
  options.watch_root_certs();
  options.watch_identity_key_cert_pairs();
}

}  // namespace

std::shared_ptr<grpc::ChannelCredentials> CallerCredentials(const std::string& folder) {
  if (folder.empty()) return grpc::InsecureChannelCredentials();
  // A file that cannot be read fails the connection, and ExplainOutage then names it.
  const auto read = [&](const char* file) { return ReadFile(Path(folder) / file).value_or("-"); };
  tls::TlsChannelCredentialsOptions options;
  Watch(std::make_shared<tls::StaticDataCertificateProvider>(
            read(kAuthorityFile),
            std::vector<tls::IdentityKeyCertPair>{{read(kKeyFile), read(kCertificateFile)}}),
        options);
  options.set_check_call_host(false);
  return tls::TlsCredentials(options);
}

std::shared_ptr<grpc::ChannelCredentials> AnonymousCredentials(const std::string& authority) {
  tls::TlsChannelCredentialsOptions options;
  options.set_check_call_host(false);
  if (authority.empty()) {
    options.set_verify_server_certs(false);
    options.set_certificate_verifier(std::make_shared<tls::NoOpCertificateVerifier>());
  } else {
    options.set_certificate_provider(
        std::make_shared<tls::StaticDataCertificateProvider>(authority));
    options.watch_root_certs();
  }
  return tls::TlsCredentials(options);
}

std::shared_ptr<grpc::ServerCredentials> ListenerCredentials(Guard* guard) {
  if (guard == nullptr || guard->credentials().empty()) return grpc::InsecureServerCredentials();
  const Path files = guard->credentials();
  const auto provider = std::make_shared<tls::FileWatcherCertificateProvider>(
      files / kKeyFile, files / kCertificateFile, files / kAuthorityFile,
      /*refresh_interval_sec=*/1);
  tls::TlsServerCredentialsOptions options(provider);
  Watch(provider, options);
  // A certificate that is shown must be sound. A caller with none gets as far as the guard, so
  // that it can enrol, or learns why it is refused.
  options.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  std::shared_ptr<grpc::ServerCredentials> credentials = tls::TlsServerCredentials(options);
  credentials->SetAuthMetadataProcessor(std::make_shared<GuardCheck>(guard));
  return credentials;
}

std::string ExplainOutage(std::string_view message, const Access& access) {
  const auto says = [&](const char* text) { return absl::StrContainsIgnoreCase(message, text); };
  if (const absl::Status own = CheckCredentials(access.credentials); !own.ok())
    return std::string(own.message());
  if (says("certificate has expired")) return "its certificate has expired";
  if (says("not yet valid")) return "its certificate is not valid yet; check both clocks";
  if (says("CERTIFICATE_VERIFY_FAILED") || says("self-signed") || says("local issuer") ||
      says("certificate verify failed"))
    return "its certificate is from another authority than these credentials";
  if (says("Hostname Verification")) return "its certificate is for another role";
  if (says("wrong version number")) return "it has no TLS, and this caller has credentials";
  // gRPC's message ends with the cause.
  const size_t last_part = message.rfind(": ");
  const std::string_view cause =
      last_part == std::string_view::npos ? message : message.substr(last_part + 2);
  const bool hung_up = says("failed to connect to all") &&
                       (says("Socket closed") || says("reset by peer") || says("End of TCP"));
  if (!hung_up) return std::string(cause);
  return access.credentials.empty()
             ? "it hung up, as one with TLS does on a caller with no certificate; give credentials"
             : "it hung up; it may have no TLS, or not trust these credentials' authority";
}

}  // namespace tandem
