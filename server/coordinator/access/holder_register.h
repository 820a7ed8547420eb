// A cluster's invitations, the names that have enrolled, and its revocations. Each change is in the
// store before it counts, so the next coordinator knows it. It is told the time, in Unix seconds.
// Thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/net/authority.h"
#include "common/net/caller.h"
#include "common/store/store.h"
#include "proto/access.pb.h"

namespace tandem {

class HolderRegister {
 public:
  // Says whether this process may write to the store.
  using MayWrite = std::function<absl::Status()>;

  // Each authority, which is named by the hash of its key, has a register of its own. So a new one
  // honours none of its predecessor's tokens.
  static absl::StatusOr<std::unique_ptr<HolderRegister>> Open(std::shared_ptr<Store> store,
                                                              const std::string& authority,
                                                              MayWrite may_write);

  // Returns the token's secret. Only its hash is kept.
  absl::StatusOr<std::string> Invite(const Caller& inviter, const InviteRequest& request,
                                     double now);
  // Spends the secret on `key`, and returns the holder of its new certificate. The same key may ask
  // again, as it must if the answer is lost. A name that the holder chooses gets a number if it is
  // known or among `taken`.
  absl::StatusOr<Caller> Redeem(const Authority& authority, const EnrolRequest& request,
                                EVP_PKEY* key, const std::set<std::string>& taken, double now);
  // Also withdraws the unused invitations for that name, and those that it has made.
  absl::Status Revoke(const Caller& revoker, const std::string& name);

  // Whether the name has been invited, has enrolled or has been revoked.
  bool Knows(const std::string& name) const;
  Revocations revocations() const;

 private:
  HolderRegister(std::shared_ptr<Store> store, std::string key, MayWrite may_write,
                 AccessRegister stored);
  // Applies `change` to a copy, stores that, and then keeps it.
  absl::Status Change(absl::FunctionRef<absl::Status(AccessRegister&)> change);

  const std::shared_ptr<Store> store_;
  const std::string store_key_;
  const MayWrite may_write_;
  mutable std::mutex mutex_;
  AccessRegister register_;
};

}  // namespace tandem
