// A folder of credentials: the cluster's authority, and one holder's certificate and key.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "openssl/types.h"

namespace tandem {

inline constexpr char kAuthorityFile[] = "ca.pem";
inline constexpr char kCertificateFile[] = "certificate.pem";
inline constexpr char kKeyFile[] = "key.pem";

// Callers check that a certificate has one of these names, and not the address that they dialled.
// So a machine may change its address, and a worker still cannot pose as a server.
inline constexpr char kServerName[] = "server.tandem.invalid";
inline constexpr char kWorkerName[] = "worker.tandem.invalid";

// A certificate grants a right by having its URI among the subject's alternative names.
inline constexpr char kReadRight[] = "tandem://right/read";
inline constexpr char kSubmitRight[] = "tandem://right/submit";
inline constexpr char kMemberRight[] = "tandem://right/member";

struct OpenSslDeleter {
  void operator()(X509* certificate) const;
  void operator()(EVP_PKEY* key) const;
  void operator()(BIO* bio) const;
};
template <typename T>
using OpenSsl = std::unique_ptr<T, OpenSslDeleter>;

// The first one in a PEM file.
absl::StatusOr<OpenSsl<X509>> ReadCertificate(const Path& file);
absl::StatusOr<OpenSsl<EVP_PKEY>> ReadKey(const Path& file);
bool HasRight(X509* certificate, const std::string& right);

// Says which is the matter, if anything is: a file is missing, or the certificate has expired, is
// of another authority or of another key. An empty path is fine.
absl::Status CheckCredentials(const Path& folder);
// In Unix seconds; 0 if there is no certificate.
double ExpiryOf(const Path& folder);

}  // namespace tandem
