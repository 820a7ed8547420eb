#include "common/net/tls.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/net/credentials.h"
#include "grpc/grpc_security_constants.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/security/tls_certificate_provider.h"
#include "grpcpp/security/tls_credentials_options.h"

namespace tandem {
namespace {

namespace tls = grpc::experimental;

// By the start of an RPC's path. The first that fits holds, and with none nobody may call.
constexpr std::pair<std::string_view, std::string_view> kRights[] = {
    {"/tandem.Coordinator/Status", kReadRight}, {"/tandem.Coordinator/Logs", kReadRight},
    {"/tandem.Coordinator/Trace", kReadRight},  {"/tandem.Coordinator/Export", kReadRight},
    {"/tandem.Coordinator/", kSubmitRight},     {"/tandem.Membership/", kMemberRight},
    {"/tandem.Shard/", kMemberRight},           {"/grpc.health.", kReadRight},
    {"/grpc.reflection.", kReadRight},
};

class RightsCheck final : public grpc::AuthMetadataProcessor {
 public:
  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext* caller,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    if (caller->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty())
      return {grpc::UNAUTHENTICATED, "the caller has shown no certificate"};
    const auto found = metadata.find(":path");
    const std::string_view path =
        found == metadata.end() ? "" : std::string_view(found->second.data(), found->second.size());
    const auto* rule = std::ranges::find_if(
        kRights, [&](const auto& entry) { return path.starts_with(entry.first); });
    if (rule == std::end(kRights)) return {grpc::PERMISSION_DENIED, "there is no such call"};
    const std::string_view right = rule->second;
    for (const grpc::string_ref& name : caller->FindPropertyValues(GRPC_PEER_URI_PROPERTY_NAME)) {
      if (right == std::string_view(name.data(), name.size())) return grpc::Status::OK;
    }
    return {grpc::PERMISSION_DENIED,
            absl::StrCat("the caller's certificate lacks the right `",
                         right.substr(right.rfind('/') + 1), "`; see `tandem issue --role`")};
  }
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

std::shared_ptr<grpc::ServerCredentials> ListenerCredentials(const std::string& folder) {
  if (folder.empty()) return grpc::InsecureServerCredentials();
  const Path files = folder;
  const auto provider = std::make_shared<tls::FileWatcherCertificateProvider>(
      files / kKeyFile, files / kCertificateFile, files / kAuthorityFile,
      /*refresh_interval_sec=*/1);
  tls::TlsServerCredentialsOptions options(provider);
  Watch(provider, options);
  // A certificate that is shown must be sound. A caller with none gets as far as the RightsCheck,
  // so that it learns why it is refused.
  options.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  std::shared_ptr<grpc::ServerCredentials> credentials = tls::TlsServerCredentials(options);
  credentials->SetAuthMetadataProcessor(std::make_shared<RightsCheck>());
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
