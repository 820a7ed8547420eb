// tandem-server: a shard, the coordinator, or both, on one port.

#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include "common/config/address.h"
#include "common/config/load.h"
#include "common/net/daemon.h"
#include "common/net/member.h"
#include "common/net/rpc.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/coordinator/services.h"
#include "server/shard/shard_service.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

// A shard joins the coordinator in its own process as it would any other.
Member::Options ShardMember(const ServerConfig& config, Address bound, ShardService* shard) {
  Member::Options options;
  options.identity.set_role(MemberStatus::SHARD);
  *options.identity.mutable_addresses() = config.advertise();
  if (config.advertise().empty()) options.identity.add_addresses(bound.ToString());
  options.identity.set_name(config.name().empty() ? options.identity.addresses(0) : config.name());
  if (bound.IsWildcard()) bound.host = "127.0.0.1";
  options.coordinator = config.has_coordinator() ? config.coordinator() : bound.ToString();
  options.use_proxy = config.use_proxy() && config.has_coordinator();
  options.new_task = std::bind_front(&ShardService::NewTask, shard);
  return options;
}

absl::Status Serve(const DaemonFlags& flags) {
  ASSIGN_OR_RETURN(const auto config, LoadConfig<ServerConfig>(flags.config, flags.overrides));
  ASSIGN_OR_RETURN(Address bound, Address::Parse(config.listen(), /*for_listening=*/true));

  std::unique_ptr<JobCoordinator> coordinator;
  std::vector<std::unique_ptr<grpc::Service>> services;
  if (HasRole(config, ServerConfig::COORDINATOR)) {
    absl::StatusOr<std::unique_ptr<JobCoordinator>> started = JobCoordinator::Start(config);
    if (absl::IsCancelled(started.status())) return absl::OkStatus();
    ASSIGN_OR_RETURN(coordinator, std::move(started));
    services.push_back(NewCoordinatorService(coordinator.get()));
    services.push_back(NewMembershipService(coordinator.get()));
  }
  ShardService shard;

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  ConfigureServer(builder);
  builder.AddListeningPort(config.listen(), grpc::InsecureServerCredentials(), &bound.port);
  for (const auto& service : services) builder.RegisterService(service.get());
  if (HasRole(config, ServerConfig::SHARD)) builder.RegisterService(&shard);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return Invalid("cannot listen on ", config.listen(),
                   ": the port is taken, or the address is not this machine's");
  }
  spdlog::info("listening on {}", bound.ToString());
  if (!config.address_file().empty()) {
    RETURN_IF_ERROR(WriteFile(config.address_file(), bound.ToString()));
  }

  absl::Status status;
  if (HasRole(config, ServerConfig::SHARD)) {
    const Member member(ShardMember(config, bound, &shard));
    ServeUntilStopped();
    status = member.refusal();
  } else {
    ServeUntilStopped();
  }
  // Calls that are still open by then are cancelled.
  server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  if (coordinator != nullptr && coordinator->replaced())
    return absl::AbortedError("another coordinator has taken over");
  return status;
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  return tandem::DaemonMain(argc, argv, "A Tandem shard, coordinator, or both.", tandem::Serve);
}
