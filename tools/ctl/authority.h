// A cluster's certificate authority: a folder with its certificate and its key.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/net/credentials.h"

namespace tandem {

class Authority {
 public:
  // It lasts for ten years.
  static absl::StatusOr<Authority> Create(const Path& folder);
  static absl::StatusOr<Authority> Open(const Path& folder);
  static std::vector<std::string> Roles();

  // Writes credentials for one of Roles() to `folder`. A key that is there stays, so that a daemon
  // never finds a certificate and a key that do not go together. `hosts` are further names, for
  // programs that check the address, as browsers do.
  absl::Status Issue(const std::string& role, const std::vector<std::string>& hosts, double days,
                     const Path& folder) const;
  // Likewise, with the rights and names of the certificate that is there.
  absl::Status Renew(double days, const Path& folder) const;

 private:
  absl::Status Write(X509* draft, double days, const Path& folder) const;

  OpenSsl<X509> certificate_;
  OpenSsl<EVP_PKEY> key_;
};

}  // namespace tandem
