// tandem-server: any of a shard, a relay and the coordinator, on one port.

#include <chrono>
#include <deque>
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
#include "server/relay/relay_job.h"
#include "server/shard/shard_job.h"
#include "server/streams/exchange_service.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

// A shard or a relay joins the coordinator in its own process as it would any other.
Member::Options MemberOptions(const ServerConfig& config, bool relay, Address bound,
                              ExchangeService* exchange) {
  Member::Options options;
  options.identity.set_role(relay ? MemberStatus::RELAY : MemberStatus::SHARD);
  if (relay) options.identity.set_site(config.site());
  *options.identity.mutable_addresses() = config.advertise();
  if (config.advertise().empty()) options.identity.add_addresses(bound.ToString());
  options.identity.set_name(config.name().empty() ? options.identity.addresses(0) : config.name());
  if (bound.IsWildcard()) bound.host = "127.0.0.1";
  options.coordinator = config.has_coordinator() ? config.coordinator() : bound.ToString();
  options.use_proxy = config.use_proxy() && config.has_coordinator();
  options.new_task = [=, use_proxy = config.use_proxy()](const Assignment& assignment,
                                                         TaskHost* host) {
    std::shared_ptr<ServedJob> job;
    if (relay) {
      job = std::make_shared<RelayJob>(assignment, host, use_proxy);
    } else {
      job = std::make_shared<ShardJob>(assignment, host);
    }
    return exchange->NewTask(assignment.job_id(), relay, std::move(job));
  };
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
  ExchangeService exchange;

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  ConfigureServer(builder);
  builder.AddListeningPort(config.listen(), grpc::InsecureServerCredentials(), &bound.port);
  for (const auto& service : services) builder.RegisterService(service.get());
  if (HasRole(config, ServerConfig::SHARD) || HasRole(config, ServerConfig::RELAY))
    builder.RegisterService(&exchange);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return Invalid("cannot listen on ", config.listen(),
                   ": the port is taken, or the address is not this machine's");
  }
  spdlog::info("listening on {}", bound.ToString());
  if (!config.address_file().empty()) {
    RETURN_IF_ERROR(WriteFile(config.address_file(), bound.ToString()));
  }

  std::deque<Member> members;
  for (const ServerConfig::Role role : {ServerConfig::SHARD, ServerConfig::RELAY}) {
    if (HasRole(config, role))
      members.emplace_back(MemberOptions(config, role == ServerConfig::RELAY, bound, &exchange));
  }
  ServeUntilStopped();
  absl::Status status;
  for (const Member& member : members) status.Update(member.refusal());
  members.clear();
  // Calls that are still open by then are cancelled.
  server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  if (coordinator != nullptr && coordinator->replaced())
    return absl::AbortedError("another coordinator has taken over");
  return status;
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  return tandem::DaemonMain(argc, argv, "A Tandem shard, relay or coordinator.", tandem::Serve);
}
