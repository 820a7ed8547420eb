// Certificates and keys in memory, over OpenSSL: their PEM, their hashes, and what they say.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "openssl/types.h"

namespace tandem {

// Callers check that a certificate has one of these names, and not the address that they dialled.
// So a machine may change its address, and a worker still cannot pose as a server.
inline constexpr char kServerName[] = "server.tandem.invalid";
inline constexpr char kWorkerName[] = "worker.tandem.invalid";

// A certificate names its holder, and grants each right, by an alternative name that starts so.
inline constexpr std::string_view kNamePrefix = "tandem://name/";
inline constexpr std::string_view kRightPrefix = "tandem://right/";

inline constexpr double kDay = 86400;

struct OpenSslDeleter {
  void operator()(X509* certificate) const;
  void operator()(EVP_PKEY* key) const;
  void operator()(BIO* bio) const;
};
template <typename T>
using OpenSsl = std::unique_ptr<T, OpenSslDeleter>;

OpenSsl<EVP_PKEY> NewKey();

// Each takes the first one in the text. An error reads on from the name of the text's source.
absl::StatusOr<OpenSsl<X509>> ParseCertificate(std::string_view pem);
absl::StatusOr<OpenSsl<EVP_PKEY>> ParsePrivateKey(std::string_view pem);
absl::StatusOr<OpenSsl<EVP_PKEY>> ParsePublicKey(std::string_view pem);

std::string CertificatePem(const X509* certificate);
std::string PrivateKeyPem(const EVP_PKEY* key);
std::string PublicKeyPem(const EVP_PKEY* key);

// The SHA-256 of the public key's DER, in hexadecimal.
std::string KeyHash(const EVP_PKEY* key);
// As in Token.authority_hash.
std::string AuthorityHash(const X509* certificate);

// Those that are URIs or DNS names.
std::set<std::string> AlternativeNames(const X509* certificate);
// In Unix seconds.
double NotBefore(const X509* certificate);
double NotAfter(const X509* certificate);
// The days for which it was issued. It is also valid for a day before those, since another
// machine's clock may be behind.
inline double LifetimeInDays(const X509* certificate) {
  return (NotAfter(certificate) - NotBefore(certificate)) / kDay - 1;
}

}  // namespace tandem
