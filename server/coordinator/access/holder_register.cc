#include "server/coordinator/access/holder_register.h"

#include <openssl/rand.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/random.h"
#include "common/base/sha256.h"
#include "common/base/status.h"
#include "common/net/guard.h"

namespace tandem {
namespace {

using Invitation = AccessRegister::Invitation;

constexpr size_t kAuthorityDigits = 16;
constexpr int kRegisterVersion = 1;
constexpr int kSecretBytes = 16;
constexpr int kMostInvitations = 10'000;
constexpr double kLongestInvitationDays = 30;
constexpr double kShortestCertificateDays = 1e-5;
constexpr double kLongestCertificateDays = 3650;
// For this long after its expiry, a token is still told why it is refused.
constexpr double kRememberedSeconds = 7 * kDay;

absl::Status CheckInvitation(const InviteRequest& request) {
  const std::vector<std::string> roles = Authority::Roles();
  if (std::ranges::count(roles, request.role()) == 0)
    return Invalid("the role must be one of ", absl::StrJoin(roles, ", "));
  // A person's name says which jobs are theirs, so it is not theirs to choose.
  if (request.name().empty() && !Authority::IsDaemon(request.role()))
    return Invalid("an invitation for the role ", request.role(), " needs a name");
  if (!(request.seconds() > 0 && request.seconds() <= kLongestInvitationDays * kDay))
    return Invalid("a token may last for up to ", kLongestInvitationDays, " days");
  if (!(request.days() >= kShortestCertificateDays && request.days() <= kLongestCertificateDays))
    return Invalid("a certificate may last for up to ", kLongestCertificateDays, " days");
  return request.name().empty() ? absl::OkStatus() : CheckNewHolderName(request.name());
}

bool IsKnown(const AccessRegister& known, const std::string& name) {
  return known.roles().contains(name) || known.revocations().names().contains(name);
}

// A person may have several machines, and change roles. Two daemons could not be told apart.
absl::Status CheckNameIsFree(const AccessRegister& known, const std::string& name,
                             const std::string& role) {
  const auto holder = known.roles().find(name);
  if (holder == known.roles().end() ||
      !(Authority::IsDaemon(holder->second) || Authority::IsDaemon(role)))
    return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrCat("there is already a ", holder->second, " named ",
                                               name, "; choose another name, or revoke that one"));
}

std::string FreeName(const AccessRegister& known, const std::string& wish,
                     std::set<std::string> taken) {
  for (const Invitation& invitation : known.invitations())
    taken.insert({invitation.name(), invitation.inviter()});
  const std::string stem = HolderNameFrom(wish);
  std::string name = stem;
  for (int number = 2; IsKnown(known, name) || taken.contains(name); ++number)
    name = absl::StrCat(stem, "-", number);
  return name;
}

absl::Status CheckUsable(const Invitation& invitation, const std::string& key, double now) {
  const auto refuse = [](const char* why) {
    return absl::PermissionDeniedError(
        absl::StrCat("the token ", why, "; ask for a new one from `tandem invite`"));
  };
  if (!invitation.key().empty() && invitation.key() != key) return refuse("has been used already");
  if (invitation.withdrawn()) return refuse("was withdrawn by a revocation");
  if (now > invitation.expiry()) return refuse("has expired");
  return absl::OkStatus();
}

}  // namespace

HolderRegister::HolderRegister(std::shared_ptr<Store> store, std::string key, MayWrite may_write,
                               AccessRegister stored)
    : store_(std::move(store)),
      store_key_(std::move(key)),
      may_write_(std::move(may_write)),
      register_(std::move(stored)) {}

absl::StatusOr<std::unique_ptr<HolderRegister>> HolderRegister::Open(std::shared_ptr<Store> store,
                                                                     const std::string& authority,
                                                                     MayWrite may_write) {
  const std::string key = absl::StrCat("access/", authority.substr(0, kAuthorityDigits), ".pb");
  AccessRegister stored;
  const absl::StatusOr<std::string> bytes = store->Get(key);
  if (absl::IsNotFound(bytes.status())) {
    stored.set_format_version(kRegisterVersion);
  } else if (!bytes.ok()) {
    return bytes.status();
  } else if (!stored.ParseFromString(*bytes) || stored.format_version() < 1) {
    return Invalid(store->Describe(key),
                   " is damaged; restore it, or remove it and repeat every `tandem revoke`");
  } else if (stored.format_version() > kRegisterVersion) {
    return Invalid(store->Describe(key), " was written by a newer release");
  }
  return std::unique_ptr<HolderRegister>(
      new HolderRegister(std::move(store), key, std::move(may_write), std::move(stored)));
}

absl::Status HolderRegister::Change(absl::FunctionRef<absl::Status(AccessRegister&)> change) {
  const std::scoped_lock lock(mutex_);
  RETURN_IF_ERROR(may_write_());
  AccessRegister changed = register_;
  RETURN_IF_ERROR(change(changed));
  if (const absl::Status stored = store_->Put(store_key_, changed.SerializeAsString());
      !stored.ok())
    return absl::InternalError(stored.message());
  register_ = std::move(changed);
  // Only what was stored while this coordinator led is sure to be loaded by the next.
  return may_write_();
}

absl::StatusOr<std::string> HolderRegister::Invite(const Caller& inviter,
                                                   const InviteRequest& request, double now) {
  RETURN_IF_ERROR(CheckInvitation(request));
  std::string secret(kSecretBytes, 0);
  if (RAND_bytes(reinterpret_cast<unsigned char*>(secret.data()), kSecretBytes) != 1)
    return absl::InternalError("OpenSSL has no random bytes");
  RETURN_IF_ERROR(Change([&](AccessRegister& known) {
    // The guard learns of a revocation only once that is stored.
    RETURN_IF_ERROR(CheckAgainst(known.revocations(), inviter));
    const auto forgotten = std::ranges::remove_if(
        *known.mutable_invitations(),
        [=](const Invitation& old) { return now > old.expiry() + kRememberedSeconds; });
    known.mutable_invitations()->erase(forgotten.begin(), forgotten.end());
    if (known.invitations_size() >= kMostInvitations) {
      return absl::ResourceExhaustedError(
          absl::StrCat("there are ", kMostInvitations, " recent tokens, which is the limit"));
    }
    RETURN_IF_ERROR(CheckNameIsFree(known, request.name(), request.role()));
    Invitation& invitation = *known.add_invitations();
    invitation.set_secret_hash(Sha256Of(secret));
    invitation.set_role(request.role());
    invitation.set_name(request.name());
    invitation.set_days(request.days());
    invitation.set_expiry(now + request.seconds());
    invitation.set_inviter(inviter.name);
    return absl::OkStatus();
  }));
  return secret;
}

absl::StatusOr<Caller> HolderRegister::Redeem(const Authority& authority,
                                              const EnrolRequest& request, EVP_PKEY* key,
                                              const std::set<std::string>& taken, double now) {
  Caller holder;
  RETURN_IF_ERROR(Change([&](AccessRegister& known) -> absl::Status {
    const auto invitation = std::ranges::find(*known.mutable_invitations(),
                                              Sha256Of(request.secret()), &Invitation::secret_hash);
    if (invitation == known.mutable_invitations()->end()) {
      return absl::PermissionDeniedError(
          "this cluster knows no such token: it has been altered, or expired over a week ago");
    }
    RETURN_IF_ERROR(CheckUsable(*invitation, KeyHash(key), now));
    if (invitation->name().empty()) invitation->set_name(FreeName(known, request.name(), taken));
    ASSIGN_OR_RETURN(
        const std::string pem,
        authority.Certify(
            {invitation->role(), invitation->name(), {}, invitation->days(), /*renews=*/true},
            key));
    ASSIGN_OR_RETURN(const OpenSsl<X509> certificate, ParseCertificate(pem));
    holder = Caller::Of(certificate.get());
    if (!invitation->key().empty()) return CheckAgainst(known.revocations(), holder);

    RETURN_IF_ERROR(CheckNameIsFree(known, holder.name, invitation->role()));
    invitation->set_key(holder.key);
    (*known.mutable_roles())[holder.name] = invitation->role();
    auto& revoked = *known.mutable_revocations()->mutable_names();
    if (const auto found = revoked.find(holder.name); found != revoked.end()) {
      found->second.add_later_keys(holder.fingerprint);
      known.mutable_revocations()->set_version(RandomId());
    }
    return absl::OkStatus();
  }));
  return holder;
}

absl::Status HolderRegister::Revoke(const Caller& revoker, const std::string& name) {
  return Change([&](AccessRegister& known) {
    RETURN_IF_ERROR(CheckAgainst(known.revocations(), revoker));
    (*known.mutable_revocations()->mutable_names())[name].clear_later_keys();
    known.mutable_revocations()->set_version(RandomId());
    known.mutable_roles()->erase(name);
    for (Invitation& invitation : *known.mutable_invitations()) {
      if (invitation.key().empty() && (invitation.name() == name || invitation.inviter() == name))
        invitation.set_withdrawn(true);
    }
    return absl::OkStatus();
  });
}

bool HolderRegister::Knows(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  return IsKnown(register_, name) ||
         std::ranges::count(register_.invitations(), name, &Invitation::name) > 0;
}

Revocations HolderRegister::revocations() const {
  const std::scoped_lock lock(mutex_);
  return register_.revocations();
}

}  // namespace tandem
