#include "server/coordinator/registration_authority.h"

#include <openssl/evp.h>

#include <set>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/net/renewal.h"

namespace tandem {
namespace {

constexpr size_t kLongestEnrolment = 4096;

bool HasAuthorityKey(const Path& credentials) {
  return !credentials.empty() && Exists(credentials / kAuthorityKeyFile);
}

}  // namespace

absl::Status RenewOwnCertificate(const Path& credentials) {
  return HasAuthorityKey(credentials) ? RenewIfDue(credentials, SignWith(credentials))
                                      : absl::OkStatus();
}

RegistrationAuthority::RegistrationAuthority(const ServerConfig& config, ClusterState* state,
                                             Guard* guard, std::unique_ptr<HolderRegister> holders)
    : advertised_(absl::StrJoin(config.advertise(), ",")),
      state_(state),
      guard_(guard),
      holders_(std::move(holders)) {
  PublishRevocations();
  if (HasAuthorityKey(guard->credentials()))
    own_renewal_ = KeepRenewed(guard->credentials(), SignWith(guard->credentials()));
}

absl::StatusOr<std::unique_ptr<RegistrationAuthority>> RegistrationAuthority::Start(
    const ServerConfig& config, ClusterState* state, Guard* guard) {
  std::string authority = "none";
  if (!guard->credentials().empty()) {
    ASSIGN_OR_RETURN(const OpenSsl<X509> certificate,
                     ReadCertificate(Path(guard->credentials()) / kAuthorityFile));
    authority = Caller::Of(certificate.get()).key;
  }
  ASSIGN_OR_RETURN(std::unique_ptr<HolderRegister> holders,
                   HolderRegister::Open(state->store().store(), authority,
                                        [state] { return state->leadership().Check(); }));
  return std::unique_ptr<RegistrationAuthority>(
      new RegistrationAuthority(config, state, guard, std::move(holders)));
}

absl::Status RegistrationAuthority::CheckTls() const {
  if (!guard_->credentials().empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this cluster has no TLS, and so no certificates; `tandem serve` starts one that has");
}

absl::StatusOr<Authority> RegistrationAuthority::OpenAuthority() const {
  RETURN_IF_ERROR(CheckTls());
  if (HasAuthorityKey(guard_->credentials())) return Authority::Open(guard_->credentials());
  return absl::FailedPreconditionError(
      absl::StrCat("the coordinator cannot issue certificates; put the authority's ",
                   kAuthorityKeyFile, " among its credentials"));
}

absl::StatusOr<InviteResponse> RegistrationAuthority::Invite(const Caller& caller,
                                                             const InviteRequest& request) {
  ASSIGN_OR_RETURN(const Authority authority, OpenAuthority());
  InviteResponse response;
  Token& token = *response.mutable_token();
  ASSIGN_OR_RETURN(*token.mutable_secret(), holders_->Invite(caller, request, UnixNow()));
  token.set_coordinator(advertised_);
  token.set_authority_hash(AuthorityHash(authority.certificate()));
  token.set_role(request.role());
  LogSecurityEvent(absl::StrCat(caller.Describe(), " made a token for the role ", request.role(),
                                request.name().empty() ? "" : " and the name ", request.name()));
  return response;
}

absl::StatusOr<std::string> RegistrationAuthority::AuthorityCertificate() const {
  ASSIGN_OR_RETURN(const Authority authority, OpenAuthority());
  return CertificatePem(authority.certificate());
}

absl::StatusOr<std::string> RegistrationAuthority::Enrol(const Caller& caller,
                                                         const EnrolRequest& request) {
  if (failed_enrolments_.IsReached(caller.host, Now())) {
    return guard_->Refuse(caller, absl::ResourceExhaustedError(
                                      "too many bad tokens have come from this address; try again "
                                      "in a minute"));
  }
  absl::StatusOr<std::string> certificate = Redeem(caller, request);
  if (!IsBadInput(certificate.status())) return certificate;
  failed_enrolments_.Take(caller.host, Now());
  return guard_->Refuse(caller, certificate.status());
}

absl::StatusOr<std::string> RegistrationAuthority::Redeem(const Caller& caller,
                                                          const EnrolRequest& request) {
  if (request.ByteSizeLong() > kLongestEnrolment)
    return Invalid("an enrolment has at most ", kLongestEnrolment, " bytes");
  const absl::StatusOr<OpenSsl<EVP_PKEY>> key = ParsePublicKey(request.public_key());
  if (!key.ok() || EVP_PKEY_is_a(key->get(), "EC") != 1 || EVP_PKEY_get_bits(key->get()) < 256)
    return Invalid("the public key must be an elliptic curve's of 256 bits or more, in PEM format");
  ASSIGN_OR_RETURN(const Authority authority, OpenAuthority());
  ASSIGN_OR_RETURN(const std::string own_name, OwnName());
  std::set<std::string> taken = {own_name};
  {
    const ClusterState::Lock lock = state_->Acquire();
    for (const auto& [id, process] : state_->holders().processes())
      taken.insert({process.holder, id.member.second});
  }
  ASSIGN_OR_RETURN(const Caller holder,
                   holders_->Redeem(authority, request, key->get(), taken, UnixNow()));
  PublishRevocations();
  LogSecurityEvent(
      absl::StrCat(holder.name, " at ", caller.host, " enrolled, with the key ", holder.key));
  return holder.certificate;
}

absl::StatusOr<std::string> RegistrationAuthority::OwnName() const {
  RETURN_IF_ERROR(CheckTls());
  ASSIGN_OR_RETURN(const OpenSsl<X509> own,
                   ReadCertificate(Path(guard_->credentials()) / kCertificateFile));
  return Caller::Of(own.get()).name;
}

absl::StatusOr<std::string> RegistrationAuthority::Renew(const Caller& caller) {
  RETURN_IF_ERROR(state_->leadership().Check());
  ASSIGN_OR_RETURN(const Authority authority, OpenAuthority());
  if (!renewals_.Take(caller.name, Now()))
    return guard_->Refuse(caller, absl::ResourceExhaustedError("too many renewals in a minute"));
  ASSIGN_OR_RETURN(const OpenSsl<X509> old, ParseCertificate(caller.certificate));
  LogSecurityEvent("renewed the certificate of " + caller.Describe());
  return authority.Recertify(old.get(), LifetimeInDays(old.get()));
}

absl::StatusOr<std::string> RegistrationAuthority::HolderMeantBy(const RevokeRequest& request) {
  const std::string& name = request.name();
  if (holders_->Knows(name)) return name;
  const ClusterState::Lock lock = state_->Acquire();
  std::set<std::string> holders;
  for (const auto& [id, process] : state_->holders().processes()) {
    if (process.holder == name) return name;
    if (id.member.second == name) holders.insert(process.holder);
  }
  if (holders.size() > 1) {
    return Invalid("members of that name have the certificates of ",
                   absl::StrJoin(holders, " and "), "; name one of those");
  }
  for (const MemberRegistry::Entry* other : state_->scheduler().Members()) {
    if (holders.contains(other->member.holder()) && other->member.name() != name) {
      return Invalid("the certificate of ", name, " is also that of ", other->member.name(),
                     "; to put out all who have it, revoke ", other->member.holder());
    }
  }
  if (!holders.empty()) return *holders.begin();
  RETURN_IF_ERROR(CheckHolderName(name));
  if (request.unseen()) return name;
  return absl::NotFoundError(
      absl::StrCat("no member is named ", name,
                   ", and nobody was invited so; for a name from `tandem issue`, add --unseen"));
}

absl::StatusOr<RevokeResponse> RegistrationAuthority::Revoke(const Caller& caller,
                                                             const RevokeRequest& request) {
  ASSIGN_OR_RETURN(const std::string own_name, OwnName());
  ASSIGN_OR_RETURN(const std::string name,
                   request.name() == caller.name ? caller.name : HolderMeantBy(request));
  if (name == caller.name)
    return Invalid(name, " is your own name; invite another administrator, who can revoke it");
  if (name == own_name) return Invalid(name, " is the name in the coordinator's own certificate");
  RETURN_IF_ERROR(holders_->Revoke(caller, name));
  LogSecurityEvent(absl::StrCat(caller.Describe(), " revoked ", name));
  PublishRevocations();

  RevokeResponse response;
  response.set_name(name);
  const ClusterState::Lock lock = state_->Acquire();
  for (const auto& [id, process] : state_->holders().processes()) {
    if (process.holder == name &&
        state_->scheduler().Expel(id.member, id.incarnation, "was revoked"))
      response.add_members(Describe(id.member));
  }
  state_->scheduler().Tick(Now());
  return response;
}

// The lock keeps an older list from reaching the guard after a newer one.
void RegistrationAuthority::PublishRevocations() {
  const std::scoped_lock lock(publishing_);
  guard_->SetRevocations(holders_->revocations());
}

}  // namespace tandem
