#include "common/net/authority.h"

#include <arpa/inet.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "common/config/address.h"
#include "common/net/caller.h"

namespace tandem {
namespace {

using absl::StrCat;

std::string Rights(std::initializer_list<AccessRule::Right> rights) {
  return absl::StrJoin(rights, ",", [](std::string* out, AccessRule::Right right) {
    absl::StrAppend(out, "URI:", kRightPrefix, RightName(right));
  });
}

// By role: its certificate's alternative names.
std::map<std::string, std::string> NamesOfRoles() {
  const std::string user = Rights({AccessRule::READ, AccessRule::SUBMIT, AccessRule::MEMBER});
  return {
      {"server", StrCat(Rights({AccessRule::MEMBER}), ",DNS:", kServerName)},
      {"worker", StrCat(Rights({AccessRule::MEMBER}), ",DNS:", kWorkerName)},
      {"viewer", Rights({AccessRule::READ})},
      {"user", user},
      {"guest", user},
      {"admin", StrCat(user, ",", Rights({AccessRule::ADMIN}))},
  };
}

absl::Status Ok(bool succeeded, std::string_view doing) {
  return succeeded ? absl::OkStatus() : absl::InternalError(StrCat("OpenSSL cannot ", doing));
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
  // See LifetimeInDays.
  const time_t now = std::time(nullptr);
  ASN1_TIME_set(X509_getm_notBefore(draft), now + std::llround((std::min(days, 0.0) - 1) * kDay));
  ASN1_TIME_set(X509_getm_notAfter(draft), now + std::llround(days * kDay));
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
  for (const auto& [role, names] : NamesOfRoles()) roles.push_back(role);
  return roles;
}

absl::StatusOr<Authority> Authority::Create(const Path& folder) {
  ASSIGN_OR_RETURN(const OpenSsl<EVP_PKEY> key, ReadOrMakeKey(folder / kAuthorityKeyFile));
  const OpenSsl<X509> own = Draft(StrCat("Tandem authority ", absl::Hex(RandomId())));
  RETURN_IF_ERROR(
      Extend(own.get(), own.get(), NID_basic_constraints, "critical,CA:TRUE,pathlen:0"));
  RETURN_IF_ERROR(Extend(own.get(), own.get(), NID_key_usage, "critical,keyCertSign"));
  RETURN_IF_ERROR(Sign(own.get(), key.get(), 3653, own.get(), key.get()));
  RETURN_IF_ERROR(WriteFile(folder / kAuthorityFile, CertificatePem(own.get()), kPublicFile));
  return Open(folder);
}

absl::StatusOr<Authority> Authority::Open(const Path& folder) {
  if (!Exists(folder / kAuthorityKeyFile)) {
    return Invalid(
        folder.string(),
        " holds no authority; give --cluster the folder that `tandem init` or `serve` wrote");
  }
  Authority authority;
  ASSIGN_OR_RETURN(authority.certificate_, ReadCertificate(folder / kAuthorityFile));
  ASSIGN_OR_RETURN(authority.key_, ReadKey(folder / kAuthorityKeyFile));
  if (EVP_PKEY_eq(X509_get0_pubkey(authority.certificate()), authority.key_.get()) != 1) {
    return Invalid((folder / kAuthorityKeyFile).string(), " is not the key of the ", kAuthorityFile,
                   " beside it");
  }
  return authority;
}

absl::StatusOr<std::string> Authority::Certify(const Grant& grant, EVP_PKEY* key) const {
  std::string names = NamesOfRoles().at(grant.role);
  if (grant.renews) absl::StrAppend(&names, ",", Rights({AccessRule::RENEW}));
  if (!grant.name.empty()) {
    RETURN_IF_ERROR(CheckNewHolderName(grant.name));
    absl::StrAppend(&names, ",URI:", kNamePrefix, grant.name);
  }
  for (const std::string& host : grant.hosts) {
    if (host.ends_with(".invalid")) return Invalid(host, " is no host's name");
    absl::StrAppend(&names, ",", NameOfHost(host));
  }
  const OpenSsl<X509> draft = Draft("Tandem " + grant.role);
  RETURN_IF_ERROR(Extend(draft.get(), certificate_.get(), NID_subject_alt_name, names));
  return Complete(draft.get(), key, grant.days);
}

absl::StatusOr<std::string> Authority::Recertify(X509* old, double days) const {
  // Its rights are copied, so they must be ones that this authority gave.
  if (X509_verify(old, key_.get()) != 1) return Invalid("it is from another authority");
  const OpenSsl<X509> draft(X509_new());
  X509_set_subject_name(draft.get(), X509_get_subject_name(old));
  X509_add_ext(draft.get(), X509_get_ext(old, X509_get_ext_by_NID(old, NID_subject_alt_name, -1)),
               -1);
  return Complete(draft.get(), X509_get0_pubkey(old), days);
}

absl::StatusOr<std::string> Authority::Complete(X509* draft, EVP_PKEY* key, double days) const {
  X509* issuer = certificate_.get();
  RETURN_IF_ERROR(Extend(draft, issuer, NID_basic_constraints, "critical,CA:FALSE"));
  RETURN_IF_ERROR(Extend(draft, issuer, NID_key_usage, "critical,digitalSignature"));
  RETURN_IF_ERROR(Extend(draft, issuer, NID_ext_key_usage, "serverAuth,clientAuth"));
  RETURN_IF_ERROR(Sign(draft, key, days, issuer, key_.get()));
  return CertificatePem(draft);
}

absl::Status Authority::Issue(const Grant& grant, const Path& folder) const {
  if (!grant.name.empty()) RETURN_IF_ERROR(CheckNewHolderName(grant.name));
  ASSIGN_OR_RETURN(const OpenSsl<EVP_PKEY> key, ReadOrMakeKey(folder / kKeyFile));
  ASSIGN_OR_RETURN(const std::string certificate, Certify(grant, key.get()));
  return Write(certificate, folder);
}

absl::Status Authority::Renew(double days, const Path& folder) const {
  const Path file = folder / kCertificateFile;
  ASSIGN_OR_RETURN(const OpenSsl<X509> old, ReadCertificate(file));
  const absl::StatusOr<std::string> certificate = Recertify(old.get(), days);
  if (!certificate.ok())
    return Invalid(file.string(), ": ", certificate.status().message(), "; give --role");
  return Write(*certificate, folder);
}

absl::Status Authority::Write(const std::string& certificate, const Path& folder) const {
  RETURN_IF_ERROR(
      WriteFile(folder / kAuthorityFile, CertificatePem(certificate_.get()), kPublicFile));
  return WriteFile(folder / kCertificateFile, certificate, kPublicFile);
}

}  // namespace tandem
