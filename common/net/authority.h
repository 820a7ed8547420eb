// A cluster's certificate authority: a folder with its certificate and its key. Thread-safe.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/net/credentials.h"

namespace tandem {

// What a new certificate is to say.
struct Grant {
  // One of Authority::Roles().
  std::string role;
  // If empty, the holder is known by their key.
  std::string name;
  // Further names, for programs that check the address, as browsers do.
  std::vector<std::string> hosts;
  double days = 365;
  // Its holder may have the coordinator renew it.
  bool renews = false;
};

class Authority {
 public:
  // It lasts for ten years.
  static absl::StatusOr<Authority> Create(const Path& folder);
  static absl::StatusOr<Authority> Open(const Path& folder);
  static std::vector<std::string> Roles();
  // Whether that role is a daemon's, as opposed to a person's or their program's.
  static bool IsDaemon(const std::string& role) { return role == "worker" || role == "server"; }

  const X509* certificate() const { return certificate_.get(); }

  // Each returns a certificate in PEM. The second has the key, rights and names of `old`.
  absl::StatusOr<std::string> Certify(const Grant& grant, EVP_PKEY* key) const;
  absl::StatusOr<std::string> Recertify(X509* old, double days) const;

  // These two write credentials to `folder`. A key that is there stays, so that a daemon never
  // finds a certificate and a key that do not go together.
  absl::Status Issue(const Grant& grant, const Path& folder) const;
  absl::Status Renew(double days, const Path& folder) const;

 private:
  absl::StatusOr<std::string> Complete(X509* draft, EVP_PKEY* key, double days) const;
  absl::Status Write(const std::string& certificate, const Path& folder) const;

  OpenSsl<X509> certificate_;
  OpenSsl<EVP_PKEY> key_;
};

}  // namespace tandem
