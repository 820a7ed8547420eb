// Who makes a call, as their certificate says.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/net/certificate.h"
#include "proto/options.pb.h"

namespace grpc {
class AuthContext;
class ServerContext;
}  // namespace grpc

namespace tandem {

// A default one has no certificate and no right.
struct Caller {
  static Caller Of(const grpc::ServerContext& call);
  // These two leave `host` empty.
  static Caller Of(const grpc::AuthContext& connection);
  static Caller Of(const X509* certificate);
  // Whoever reaches a port with no TLS, and so has every right.
  static Caller WithoutTls() { return {.unchecked = true}; }

  bool Has(AccessRule::Right right) const;
  // Whether the certificate has that DNS name: kServerName or kWorkerName.
  bool Is(const std::string& daemon) const { return unchecked || names.contains(daemon); }
  // For the log, as in "alice at 10.0.0.2".
  std::string Describe() const;

  // The holder's name. A certificate that has none is named by its key, as in "key-3fa2c81d09be".
  std::string name;
  // See KeyHash.
  std::string key;
  // A hash of the key and all the names. A renewal keeps it.
  std::string fingerprint;
  // In PEM.
  std::string certificate;
  std::set<std::string> names;
  // Where the call comes from. An IPv6 address has its brackets.
  std::string host;
  bool unchecked = false;
};

// As in "submit".
std::string RightName(AccessRule::Right right);

// A name has 1 to 64 of a-z, A-Z, 0-9 and ._@-, and starts with a letter or a digit. So it is safe
// in a certificate, a log, a config file and a shell.
absl::Status CheckHolderName(std::string_view name);
// Also refuses a name of the form that stands for a key.
absl::Status CheckNewHolderName(std::string_view name);
// A name that passes both checks and leaves room for a suffix, made from a host's name or address.
std::string HolderNameFrom(std::string_view host);

}  // namespace tandem
