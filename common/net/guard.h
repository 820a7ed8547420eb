// Decides, for all of a daemon's ports, which callers get to an RPC's handler: by the RPC's rule in
// its service's definition, and by the cluster's revocations. It also writes the security events to
// the log. Thread-safe.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "common/net/attempt_limit.h"
#include "common/net/caller.h"
#include "proto/control.pb.h"

namespace tandem {

// The rule of the RPC with that path, as in "/tandem.Coordinator/Status", if it has one.
std::optional<AccessRule> RuleOf(std::string_view path);

// Refuses a caller who is revoked.
absl::Status CheckAgainst(const Revocations& revocations, const Caller& caller);

// Writes a line that starts with "security: ". Control characters in `text` are escaped.
void LogSecurityEvent(std::string_view text);

class Guard {
 public:
  // While it lives, the call is cancelled if its caller is revoked.
  class Call {
   public:
    // With no guard it does nothing.
    Call(Guard* guard, grpc::ServerContext* context);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

   private:
    Guard* const guard_;
    grpc::ServerContext* const context_;
  };

  // The folder of the daemon's own. With none there is no TLS.
  explicit Guard(std::string credentials = "") : credentials_(std::move(credentials)) {}

  const std::string& credentials() const { return credentials_; }

  // Checks all of an RPC's rule but its `job`, which only the handler can.
  absl::Status Admit(const Caller& caller, std::string_view path);
  absl::Status CheckNotRevoked(const Caller& caller) const;
  // For the handler of each streaming call.
  Call Watch(grpc::ServerContext* context) { return {this, context}; }

  // Logs `refusal`, up to 20 a minute for one caller, and returns it.
  absl::Status Refuse(const Caller& caller, absl::Status refusal);

  Revocations revocations() const;
  uint64_t revocations_version() const;
  void SetRevocations(Revocations revocations);

 private:
  const std::string credentials_;
  AttemptLimit logged_refusals_{20};

  mutable std::mutex mutex_;
  Revocations revocations_;
  std::map<grpc::ServerContext*, Caller> calls_;
};

}  // namespace tandem
