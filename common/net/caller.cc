#include "common/net/caller.h"

#include <openssl/x509.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/sha256.h"
#include "common/base/status.h"
#include "grpc/grpc_security_constants.h"
#include "grpcpp/security/auth_context.h"
#include "grpcpp/server_context.h"

namespace tandem {
namespace {

constexpr std::string_view kKeyNamePrefix = "key-";
constexpr size_t kKeyNameDigits = 12;
constexpr size_t kLongestHolderName = 64;
constexpr size_t kRoomForSuffix = 8;

bool MayBeInName(char c) { return absl::ascii_isalnum(c) || absl::StrContains("._@-", c); }

std::string Property(const grpc::AuthContext& connection, const char* name) {
  const std::vector<grpc::string_ref> values = connection.FindPropertyValues(name);
  return values.empty() ? "" : std::string(values[0].data(), values[0].size());
}

// Parsing a certificate costs more than all the rest of a heartbeat, so the results are kept.
Caller CallerWith(const std::string& pem) {
  constexpr size_t kMostKept = 4096;
  static absl::NoDestructor<std::mutex> mutex;
  static absl::NoDestructor<std::map<std::string, Caller>> kept;
  const std::scoped_lock lock(*mutex);
  if (const auto found = kept->find(pem); found != kept->end()) return found->second;
  if (kept->size() == kMostKept) kept->clear();
  const absl::StatusOr<OpenSsl<X509>> certificate = ParseCertificate(pem);
  return (*kept)[pem] = certificate.ok() ? Caller::Of(certificate->get()) : Caller();
}

// From gRPC's "ipv4:10.0.0.2:4711" or "ipv6:%5B::1%5D:4711".
std::string HostOfPeer(std::string_view peer) {
  peer = peer.substr(peer.find(':') + 1);
  return absl::StrReplaceAll(peer.substr(0, peer.rfind(':')), {{"%5B", "["}, {"%5D", "]"}});
}

}  // namespace

Caller Caller::Of(const grpc::ServerContext& call) {
  Caller caller = Of(*call.auth_context());
  caller.host = HostOfPeer(call.peer());
  return caller;
}

Caller Caller::Of(const grpc::AuthContext& connection) {
  if (Property(connection, GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME) == "insecure")
    return WithoutTls();
  return CallerWith(Property(connection, GRPC_X509_PEM_CERT_PROPERTY_NAME));
}

Caller Caller::Of(const X509* certificate) {
  Caller caller{.key = KeyHash(X509_get0_pubkey(certificate)),
                .certificate = CertificatePem(certificate),
                .names = AlternativeNames(certificate)};
  caller.fingerprint = Sha256Of(absl::StrCat(caller.key, " ", absl::StrJoin(caller.names, " ")));
  for (const std::string& uri : caller.names) {
    if (uri.starts_with(kNamePrefix)) caller.name = uri.substr(kNamePrefix.size());
  }
  if (!CheckNewHolderName(caller.name).ok())
    caller.name = absl::StrCat(kKeyNamePrefix, caller.key.substr(0, kKeyNameDigits));
  return caller;
}

bool Caller::Has(AccessRule::Right right) const {
  return unchecked || right == AccessRule::NO_CERTIFICATE ||
         names.contains(absl::StrCat(kRightPrefix, RightName(right)));
}

std::string Caller::Describe() const {
  return absl::StrCat(name.empty() ? "a caller with no certificate" : name,
                      host.empty() ? "" : " at ", host);
}

std::string RightName(AccessRule::Right right) {
  return absl::AsciiStrToLower(AccessRule::Right_Name(right));
}

absl::Status CheckHolderName(std::string_view name) {
  if (!name.empty() && name.size() <= kLongestHolderName && absl::ascii_isalnum(name[0]) &&
      std::ranges::all_of(name, MayBeInName))
    return absl::OkStatus();
  return Invalid("\"", absl::Utf8SafeCEscape(name.substr(0, 100)),
                 "\" cannot be a name, which has 1 to ", kLongestHolderName,
                 " of a-z, A-Z, 0-9 and ._@-, and starts with a letter or a digit");
}

absl::Status CheckNewHolderName(std::string_view name) {
  RETURN_IF_ERROR(CheckHolderName(name));
  if (!name.starts_with(kKeyNamePrefix)) return absl::OkStatus();
  return Invalid("a name may not start with \"", kKeyNamePrefix, "\", which stands for a key");
}

std::string HolderNameFrom(std::string_view host) {
  std::string name(host);
  std::ranges::replace_if(name, [](char c) { return !MayBeInName(c); }, '-');
  if (!CheckNewHolderName(name.substr(0, kLongestHolderName)).ok()) name = "host" + name;
  return name.substr(0, kLongestHolderName - kRoomForSuffix);
}

}  // namespace tandem
