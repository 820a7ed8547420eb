// Answers GET requests for a few paths, for as long as it lives.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/config/address.h"
#include "common/net/guard.h"
#include "server/monitor/local_users.h"

namespace tandem {

class WebServer {
 public:
  struct Resource {
    std::string type;
    // Called on any thread.
    std::function<absl::StatusOr<std::string>()> contents;
  };

  // With a guard that has credentials it is HTTPS, for callers whose certificate has the right to
  // read and is not revoked. On loopback it answers only `users`.
  static absl::StatusOr<std::unique_ptr<WebServer>> Start(
      const Address& address, Guard* guard, const LocalUsers& users,
      const std::map<std::string, Resource>& resources);
  virtual ~WebServer() = default;

  virtual std::string url() const = 0;
};

}  // namespace tandem
