// The coordinator's part in the life of certificates: it invites, enrols, renews and revokes, and
// keeps the server's own certificate renewed. Thread-safe.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/periodic_task.h"
#include "common/net/attempt_limit.h"
#include "common/net/guard.h"
#include "proto/daemon.pb.h"
#include "server/coordinator/access/holder_register.h"
#include "server/coordinator/cluster_state.h"

namespace tandem {

// Renews the certificate in a server's folder if it is due and the authority's key is there too.
absl::Status RenewOwnCertificate(const Path& credentials);

class RegistrationAuthority {
 public:
  // Gives the guard the stored revocations. `state` and `guard` must outlive it.
  static absl::StatusOr<std::unique_ptr<RegistrationAuthority>> Start(const ServerConfig& config,
                                                                      ClusterState* state,
                                                                      Guard* guard);

  absl::StatusOr<InviteResponse> Invite(const Caller& caller, const InviteRequest& request);
  absl::StatusOr<std::string> AuthorityCertificate() const;
  // Each returns a certificate in PEM.
  absl::StatusOr<std::string> Enrol(const Caller& caller, const EnrolRequest& request);
  absl::StatusOr<std::string> Renew(const Caller& caller);
  absl::StatusOr<RevokeResponse> Revoke(const Caller& caller, const RevokeRequest& request);
  bool Knows(const std::string& name) const { return holders_->Knows(name); }

 private:
  RegistrationAuthority(const ServerConfig& config, ClusterState* state, Guard* guard,
                        std::unique_ptr<HolderRegister> holders);
  absl::Status CheckTls() const;
  // The one in the coordinator's own certificate.
  absl::StatusOr<std::string> OwnName() const;
  // The key is read for each use, so that it can be added to a running coordinator.
  absl::StatusOr<Authority> OpenAuthority() const;
  absl::StatusOr<std::string> Redeem(const Caller& caller, const EnrolRequest& request);
  absl::StatusOr<std::string> HolderMeantBy(const RevokeRequest& request);
  void PublishRevocations();

  const std::string advertised_;
  ClusterState* const state_;
  Guard* const guard_;
  const std::unique_ptr<HolderRegister> holders_;
  // By host, and by holder.
  AttemptLimit failed_enrolments_{10};
  AttemptLimit renewals_{600};
  std::mutex publishing_;
  std::unique_ptr<PeriodicTask> own_renewal_;
};

}  // namespace tandem
