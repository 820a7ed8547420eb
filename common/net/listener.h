// Serves gRPC services on a daemon's ports for as long as it lives.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/config/address.h"
#include "common/net/guard.h"
#include "grpcpp/server.h"

namespace tandem {

class Listener {
 public:
  // The services and the guard must outlive it. There is TLS if the guard has credentials. An
  // address that an earlier one covers is not bound again.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(
      const std::vector<std::string>& addresses, const std::vector<grpc::Service*>& services,
      Guard* guard = nullptr);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  // Cancels the calls that are still open after 0.1 s.
  ~Listener();

  // The addresses, with the ports that they got.
  const std::vector<Address>& bound() const { return bound_; }

 private:
  Listener() = default;

  std::vector<Address> bound_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace tandem
