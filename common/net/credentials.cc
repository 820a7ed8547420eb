#include "common/net/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <ctime>

#include "absl/cleanup/cleanup.h"
#include "absl/time/time.h"
#include "common/base/status.h"

namespace tandem {
namespace {

template <typename T>
absl::StatusOr<OpenSsl<T>> ReadPem(const Path& file, const char* what,
                                   T* (*read)(BIO*, T**, pem_password_cb*, void*)) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, 1 << 20));
  const OpenSsl<BIO> bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
  // With no callback OpenSSL would ask the terminal for a password.
  OpenSsl<T> result(read(bio.get(), nullptr, [](char*, int, int, void*) { return -1; }, nullptr));
  ERR_clear_error();
  if (result == nullptr) return Invalid(file.string(), " does not hold ", what, " in PEM format");
  return result;
}

time_t UnixTime(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return timegm(&parts);
}

std::string Date(const ASN1_TIME* time) {
  return absl::FormatTime("%Y-%m-%d %H:%M UTC", absl::FromTimeT(UnixTime(time)),
                          absl::UTCTimeZone());
}

absl::Status Verify(const Path& folder, X509* certificate) {
  X509_STORE* store = X509_STORE_new();
  X509_STORE_CTX* context = X509_STORE_CTX_new();
  const absl::Cleanup release = [&] {
    X509_STORE_CTX_free(context);
    X509_STORE_free(store);
    ERR_clear_error();
  };
  X509_STORE_load_file(store, (folder / kAuthorityFile).c_str());
  X509_STORE_CTX_init(context, store, certificate, nullptr);
  if (X509_verify_cert(context) == 1) return absl::OkStatus();
  const int error = X509_STORE_CTX_get_error(context);
  const X509* culprit = X509_STORE_CTX_get_current_cert(context);
  const std::string file = folder / (culprit == certificate ? kCertificateFile : kAuthorityFile);
  if (error == X509_V_ERR_CERT_HAS_EXPIRED) {
    return Invalid("the certificate ", file, " expired on ", Date(X509_get0_notAfter(culprit)),
                   "; renew it with `tandem issue`");
  }
  if (error == X509_V_ERR_CERT_NOT_YET_VALID) {
    return Invalid("the certificate ", file, " is not valid before ",
                   Date(X509_get0_notBefore(culprit)), "; check this machine's clock");
  }
  return Invalid("the certificate ", file, " is not from the authority in ", kAuthorityFile,
                 " beside it (", X509_verify_cert_error_string(error), ")");
}

}  // namespace

void OpenSslDeleter::operator()(X509* certificate) const { X509_free(certificate); }
void OpenSslDeleter::operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
void OpenSslDeleter::operator()(BIO* bio) const { BIO_free(bio); }

absl::StatusOr<OpenSsl<X509>> ReadCertificate(const Path& file) {
  return ReadPem(file, "a certificate", PEM_read_bio_X509);
}

absl::StatusOr<OpenSsl<EVP_PKEY>> ReadKey(const Path& file) {
  return ReadPem(file, "a key with no password", PEM_read_bio_PrivateKey);
}

bool HasRight(X509* certificate, const std::string& right) {
  auto* names = static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr));
  const absl::Cleanup release = [&] { GENERAL_NAMES_free(names); };
  for (int i = 0; i < sk_GENERAL_NAME_num(names); ++i) {
    const GENERAL_NAME* name = sk_GENERAL_NAME_value(names, i);
    if (name->type != GEN_URI) continue;
    const ASN1_STRING* uri = name->d.uniformResourceIdentifier;
    if (right == std::string_view(reinterpret_cast<const char*>(ASN1_STRING_get0_data(uri)),
                                  ASN1_STRING_length(uri)))
      return true;
  }
  return false;
}

absl::Status CheckCredentials(const Path& folder) {
  if (folder.empty()) return absl::OkStatus();
  for (const char* file : {kCertificateFile, kKeyFile, kAuthorityFile}) {
    if (!Exists(folder / file)) {
      return absl::NotFoundError(absl::StrCat("the credentials' file ", (folder / file).string(),
                                              " is missing, or may not be read by this user"));
    }
  }
  RETURN_IF_ERROR(ReadCertificate(folder / kAuthorityFile).status());
  ASSIGN_OR_RETURN(const OpenSsl<X509> certificate, ReadCertificate(folder / kCertificateFile));
  ASSIGN_OR_RETURN(const OpenSsl<EVP_PKEY> key, ReadKey(folder / kKeyFile));
  RETURN_IF_ERROR(Verify(folder, certificate.get()));
  if (EVP_PKEY_eq(X509_get0_pubkey(certificate.get()), key.get()) == 1) return absl::OkStatus();
  return Invalid((folder / kKeyFile).string(), " is not the key of the certificate beside it");
}

double ExpiryOf(const Path& folder) {
  if (folder.empty()) return 0;
  const absl::StatusOr<OpenSsl<X509>> certificate = ReadCertificate(folder / kCertificateFile);
  return certificate.ok() ? static_cast<double>(UnixTime(X509_get0_notAfter(certificate->get())))
                          : 0;
}

}  // namespace tandem
