#include "common/net/listener.h"

#include <algorithm>
#include <chrono>

#include "common/base/status.h"
#include "common/net/rpc.h"
#include "common/net/tls.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "spdlog/spdlog.h"

namespace tandem {

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(
    const std::vector<std::string>& addresses, const std::vector<grpc::Service*>& services,
    Guard* guard) {
  std::unique_ptr<Listener> listener(new Listener());
  grpc::ServerBuilder builder;
  ConfigureServer(builder);
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    ASSIGN_OR_RETURN(const Address address, Address::Parse(addresses[i], /*for_listening=*/true));
    const auto covers = [&](const Address& other) {
      return address.port != 0 && other.port == address.port &&
             (other.IsWildcard() || other.host == address.host);
    };
    if (std::ranges::any_of(listener->bound_, covers)) {
      ports[i] = address.port;
    } else {
      builder.AddListeningPort(addresses[i], ListenerCredentials(guard), &ports[i]);
    }
    listener->bound_.push_back(address);
  }
  for (grpc::Service* service : services) builder.RegisterService(service);
  listener->server_ = builder.BuildAndStart();
  // gRPC binds them in order, and stops at the first that fails.
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (ports[i] == 0) {
      return Invalid("cannot listen on ", addresses[i],
                     ": the port is taken, or the address is not this machine's");
    }
    listener->bound_[i].port = ports[i];
  }
  if (listener->server_ == nullptr) return absl::InternalError("cannot start the gRPC server");
  const bool tls = guard != nullptr && !guard->credentials().empty();
  for (const Address& address : listener->bound_)
    spdlog::info("listening on {}{}", address.ToString(), tls ? ", with TLS" : "");
  return listener;
}

Listener::~Listener() {
  if (server_ != nullptr)
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
}

}  // namespace tandem
