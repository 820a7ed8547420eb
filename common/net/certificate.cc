#include "common/net/certificate.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <ctime>

#include "absl/functional/function_ref.h"
#include "absl/strings/escaping.h"
#include "common/base/sha256.h"
#include "common/base/status.h"

namespace tandem {
namespace {

constexpr size_t kAuthorityHashBytes = 20;

template <typename T>
absl::StatusOr<OpenSsl<T>> ParsePem(std::string_view pem, const char* what,
                                    T* (*read)(BIO*, T**, pem_password_cb*, void*)) {
  const OpenSsl<BIO> bio(
      BIO_new_mem_buf(pem.empty() ? "" : pem.data(), static_cast<int>(pem.size())));
  // With no callback OpenSSL would ask the terminal for a password.
  OpenSsl<T> result(read(bio.get(), nullptr, [](char*, int, int, void*) { return -1; }, nullptr));
  ERR_clear_error();
  if (result == nullptr) return Invalid("does not hold ", what, " in PEM format");
  return result;
}

std::string Printed(absl::FunctionRef<int(BIO*)> print) {
  const OpenSsl<BIO> bio(BIO_new(BIO_s_mem()));
  print(bio.get());
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(bio.get(), &text);
  return {text, size};
}

double UnixTime(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return static_cast<double>(timegm(&parts));
}

}  // namespace

void OpenSslDeleter::operator()(X509* certificate) const { X509_free(certificate); }
void OpenSslDeleter::operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
void OpenSslDeleter::operator()(BIO* bio) const { BIO_free(bio); }

OpenSsl<EVP_PKEY> NewKey() {
  return OpenSsl<EVP_PKEY>(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
}

absl::StatusOr<OpenSsl<X509>> ParseCertificate(std::string_view pem) {
  return ParsePem(pem, "a certificate", PEM_read_bio_X509);
}

absl::StatusOr<OpenSsl<EVP_PKEY>> ParsePrivateKey(std::string_view pem) {
  return ParsePem(pem, "a key with no password", PEM_read_bio_PrivateKey);
}

absl::StatusOr<OpenSsl<EVP_PKEY>> ParsePublicKey(std::string_view pem) {
  return ParsePem(pem, "a public key", PEM_read_bio_PUBKEY);
}

std::string CertificatePem(const X509* certificate) {
  return Printed([=](BIO* out) { return PEM_write_bio_X509(out, certificate); });
}

std::string PrivateKeyPem(const EVP_PKEY* key) {
  return Printed([=](BIO* out) {
    return PEM_write_bio_PrivateKey(out, key, nullptr, nullptr, 0, nullptr, nullptr);
  });
}

std::string PublicKeyPem(const EVP_PKEY* key) {
  return Printed([=](BIO* out) { return PEM_write_bio_PUBKEY(out, key); });
}

std::string KeyHash(const EVP_PKEY* key) {
  return Sha256Of(Printed([=](BIO* out) { return i2d_PUBKEY_bio(out, key); }));
}

std::string AuthorityHash(const X509* certificate) {
  const std::string hash =
      Sha256Of(Printed([=](BIO* out) { return i2d_X509_bio(out, certificate); }));
  std::string bytes;
  return absl::HexStringToBytes(hash.substr(0, 2 * kAuthorityHashBytes), &bytes) ? bytes : "";
}

std::set<std::string> AlternativeNames(const X509* certificate) {
  auto* list = static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr));
  std::set<std::string> names;
  for (int i = 0; i < sk_GENERAL_NAME_num(list); ++i) {
    const GENERAL_NAME* name = sk_GENERAL_NAME_value(list, i);
    if (name->type != GEN_URI && name->type != GEN_DNS) continue;
    names.emplace(reinterpret_cast<const char*>(ASN1_STRING_get0_data(name->d.ia5)),
                  ASN1_STRING_length(name->d.ia5));
  }
  GENERAL_NAMES_free(list);
  return names;
}

double NotBefore(const X509* certificate) { return UnixTime(X509_get0_notBefore(certificate)); }
double NotAfter(const X509* certificate) { return UnixTime(X509_get0_notAfter(certificate)); }

}  // namespace tandem
