// A folder of credentials: the cluster's authority, and one holder's certificate and key.
#pragma once

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/net/certificate.h"

namespace tandem {

inline constexpr char kAuthorityFile[] = "ca.pem";
inline constexpr char kCertificateFile[] = "certificate.pem";
inline constexpr char kKeyFile[] = "key.pem";
// Only in an authority's folder, and in that of a coordinator that issues certificates.
inline constexpr char kAuthorityKeyFile[] = "ca-key.pem";

// The mode of a certificate's file.
inline constexpr int kPublicFile = 0644;

// The first one in a PEM file.
absl::StatusOr<OpenSsl<X509>> ReadCertificate(const Path& file);
absl::StatusOr<OpenSsl<EVP_PKEY>> ReadKey(const Path& file);
// Makes the file, for its owner alone, if it is not there.
absl::StatusOr<OpenSsl<EVP_PKEY>> ReadOrMakeKey(const Path& file);

// Says which is the matter, if anything is: a file is missing, or the certificate has expired, is
// of another authority or of another key. An empty path is fine.
absl::Status CheckCredentials(const Path& folder);
// In Unix seconds; 0 if there is no certificate.
double ExpiryOf(const Path& folder);

}  // namespace tandem
