#include "common/net/credentials.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "absl/cleanup/cleanup.h"
#include "absl/time/time.h"
#include "common/base/status.h"

namespace tandem {
namespace {

template <typename T>
absl::StatusOr<T> ReadPem(const Path& file, absl::StatusOr<T> (*parse)(std::string_view)) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, 1 << 20));
  absl::StatusOr<T> result = parse(text);
  if (!result.ok()) return Invalid(file.string(), " ", result.status().message());
  return result;
}

std::string Date(double unix_seconds) {
  return absl::FormatTime("%Y-%m-%d %H:%M UTC", absl::UnixEpoch() + absl::Seconds(unix_seconds),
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
    return Invalid("the certificate ", file, " expired on ", Date(NotAfter(culprit)),
                   "; `tandem join` with a new token, or renew it with `tandem issue`");
  }
  if (error == X509_V_ERR_CERT_NOT_YET_VALID) {
    return Invalid("the certificate ", file, " is not valid before ", Date(NotBefore(culprit)),
                   "; check this machine's clock");
  }
  return Invalid("the certificate ", file, " is not from the authority in ", kAuthorityFile,
                 " beside it (", X509_verify_cert_error_string(error), ")");
}

}  // namespace

absl::StatusOr<OpenSsl<X509>> ReadCertificate(const Path& file) {
  return ReadPem(file, ParseCertificate);
}

absl::StatusOr<OpenSsl<EVP_PKEY>> ReadKey(const Path& file) {
  return ReadPem(file, ParsePrivateKey);
}

absl::StatusOr<OpenSsl<EVP_PKEY>> ReadOrMakeKey(const Path& file) {
  if (Exists(file)) return ReadKey(file);
  OpenSsl<EVP_PKEY> key = NewKey();
  RETURN_IF_ERROR(MakeDirectories(file.parent_path()));
  RETURN_IF_ERROR(WriteFile(file, PrivateKeyPem(key.get()), kPrivateFile));
  return key;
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
  return certificate.ok() ? NotAfter(certificate->get()) : 0;
}

}  // namespace tandem
