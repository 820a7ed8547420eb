#include "tools/ctl/authority.h"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <map>
#include <utility>

#include "common/base/random.h"
#include "common/base/status.h"
#include "common/config/address.h"

namespace tandem {
namespace {

using absl::StrCat;

constexpr char kAuthorityKeyFile[] = "ca-key.pem";
constexpr double kDay = 86400;

// By role: its certificate's alternative names.
std::map<std::string, std::string> Grants() {
  const auto right = [](const char* uri) { return StrCat("URI:", uri); };
  return {
      {"server", StrCat(right(kMemberRight), ",DNS:", kServerName)},
      {"worker", StrCat(right(kMemberRight), ",DNS:", kWorkerName)},
      {"viewer", right(kReadRight)},
      {"admin", StrCat(right(kReadRight), ",", right(kSubmitRight))},
      {"guest", StrCat(right(kReadRight), ",", right(kSubmitRight), ",", right(kMemberRight))},
  };
}

absl::Status Ok(bool succeeded, std::string_view doing) {
  return succeeded ? absl::OkStatus() : absl::InternalError(StrCat("OpenSSL cannot ", doing));
}

absl::Status WritePem(const Path& file, int mode, absl::FunctionRef<int(BIO*)> print) {
  const OpenSsl<BIO> bio(BIO_new(BIO_s_mem()));
  RETURN_IF_ERROR(Ok(print(bio.get()) == 1, "print " + file.string()));
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(bio.get(), &text);
  return WriteFile(file, {text, size}, mode);
}

absl::Status WriteCertificate(const Path& file, X509* certificate) {
  return WritePem(file, 0644, [=](BIO* out) { return PEM_write_bio_X509(out, certificate); });
}

absl::StatusOr<OpenSsl<EVP_PKEY>> KeyAt(const Path& file) {
  if (Exists(file)) return ReadKey(file);
  OpenSsl<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  RETURN_IF_ERROR(MakeDirectories(file.parent_path()));
  RETURN_IF_ERROR(WritePem(file, 0600, [&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  }));
  return key;
}

OpenSsl<X509> Draft(const std::string& name) {
  OpenSsl<X509> draft(X509_new());
  X509_NAME_add_entry_by_txt(X509_get_subject_name(draft.get()), "CN", MBSTRING_UTF8,
                             reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
  return draft;
}

absl::Status Extend(X509* draft, X509* issuer, int kind, const std::string& value) {
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, draft, nullptr, nullptr, 0);
  X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str());
  const bool added = extension != nullptr && X509_add_ext(draft, extension, -1) == 1;
  X509_EXTENSION_free(extension);
  return Ok(added, "add " + value);
}

absl::Status Sign(X509* draft, EVP_PKEY* key, double days, X509* issuer, EVP_PKEY* issuer_key) {
  X509_set_version(draft, X509_VERSION_3);
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(draft), RandomId() >> 1 | 1);
  X509_set_issuer_name(draft, X509_get_subject_name(issuer));
  // Another machine's clock may be behind.
  X509_gmtime_adj(X509_getm_notBefore(draft),
                  static_cast<int64_t>((std::min(days, 0.0) - 1) * kDay));
  X509_gmtime_adj(X509_getm_notAfter(draft), static_cast<int64_t>(days * kDay));
  X509_set_pubkey(draft, key);
  RETURN_IF_ERROR(Extend(draft, issuer, NID_subject_key_identifier, "hash"));
  RETURN_IF_ERROR(Extend(draft, issuer, NID_authority_key_identifier, "keyid"));
  return Ok(X509_sign(draft, issuer_key, EVP_sha256()) > 0, "sign a certificate");
}

std::string NameOfHost(std::string_view bracketed) {
  const std::string host = Address{std::string(bracketed)}.BareHost();
  in6_addr parsed{};
  const bool numeric = inet_pton(AF_INET, host.c_str(), &parsed) == 1 ||
                       inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
  return StrCat(numeric ? "IP:" : "DNS:", host);
}

}  // namespace

std::vector<std::string> Authority::Roles() {
  std::vector<std::string> roles;
  for (const auto& [role, names] : Grants()) roles.push_back(role);
  return roles;
}

absl::StatusOr<Authority> Authority::Create(const Path& folder) {
  ASSIGN_OR_RETURN(const OpenSsl<EVP_PKEY> key, KeyAt(folder / kAuthorityKeyFile));
  const OpenSsl<X509> own = Draft(StrCat("Tandem authority ", absl::Hex(RandomId())));
  RETURN_IF_ERROR(
      Extend(own.get(), own.get(), NID_basic_constraints, "critical,CA:TRUE,pathlen:0"));
  RETURN_IF_ERROR(Extend(own.get(), own.get(), NID_key_usage, "critical,keyCertSign"));
  RETURN_IF_ERROR(Sign(own.get(), key.get(), 3653, own.get(), key.get()));
  RETURN_IF_ERROR(WriteCertificate(folder / kAuthorityFile, own.get()));
  return Open(folder);
}

absl::StatusOr<Authority> Authority::Open(const Path& folder) {
  if (!Exists(folder / kAuthorityKeyFile)) {
    return Invalid(folder.string(),
                   " holds no authority; give --cluster the folder that `tandem init` wrote");
  }
  Authority authority;
  ASSIGN_OR_RETURN(authority.certificate_, ReadCertificate(folder / kAuthorityFile));
  ASSIGN_OR_RETURN(authority.key_, ReadKey(folder / kAuthorityKeyFile));
  return authority;
}

absl::Status Authority::Issue(const std::string& role, const std::vector<std::string>& hosts,
                              double days, const Path& folder) const {
  std::string names = Grants().at(role);
  for (const std::string& host : hosts) {
    if (host.ends_with(".invalid")) return Invalid(host, " is no host's name");
    absl::StrAppend(&names, ",", NameOfHost(host));
  }
  const OpenSsl<X509> draft = Draft("Tandem " + role);
  RETURN_IF_ERROR(Extend(draft.get(), certificate_.get(), NID_subject_alt_name, names));
  return Write(draft.get(), days, folder);
}

absl::Status Authority::Renew(double days, const Path& folder) const {
  ASSIGN_OR_RETURN(const OpenSsl<X509> old, ReadCertificate(folder / kCertificateFile));
  // Its rights are copied, so they must be ones that this authority gave.
  if (X509_verify(old.get(), key_.get()) != 1)
    return Invalid((folder / kCertificateFile).string(), " is from another authority; give --role");
  const OpenSsl<X509> draft(X509_new());
  X509_set_subject_name(draft.get(), X509_get_subject_name(old.get()));
  X509_add_ext(draft.get(),
               X509_get_ext(old.get(), X509_get_ext_by_NID(old.get(), NID_subject_alt_name, -1)),
               -1);
  return Write(draft.get(), days, folder);
}

absl::Status Authority::Write(X509* draft, double days, const Path& folder) const {
  ASSIGN_OR_RETURN(const OpenSsl<EVP_PKEY> key, KeyAt(folder / kKeyFile));
  X509* issuer = certificate_.get();
  RETURN_IF_ERROR(Extend(draft, issuer, NID_basic_constraints, "critical,CA:FALSE"));
  RETURN_IF_ERROR(Extend(draft, issuer, NID_key_usage, "critical,digitalSignature"));
  RETURN_IF_ERROR(Extend(draft, issuer, NID_ext_key_usage, "serverAuth,clientAuth"));
  RETURN_IF_ERROR(Sign(draft, key.get(), days, issuer, key_.get()));
  RETURN_IF_ERROR(WriteCertificate(folder / kAuthorityFile, issuer));
  return WriteCertificate(folder / kCertificateFile, draft);
}

}  // namespace tandem
