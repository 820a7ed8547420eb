// tandem-server: any of a shard, a relay and the coordinator, on one port.

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/config/address.h"
#include "common/config/load.h"
#include "common/membership/member.h"
#include "common/net/credentials.h"
#include "common/net/daemon.h"
#include "common/net/exchange_service.h"
#include "common/net/listener.h"
#include "common/net/log.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "server/coordinator/rpc/services.h"
#include "server/monitor/monitor.h"
#include "server/relay/relay_job.h"
#include "server/shard/shard_job.h"

namespace tandem {
namespace {

std::string MemberName(const ServerConfig& config, const Address& bound) {
  if (!config.name().empty()) return config.name();
  return config.advertise().empty() ? bound.ToString() : config.advertise(0);
}

std::shared_ptr<ShardForwarder> ForwarderToOtherShards(const ServerConfig& config,
                                                       const Address& bound,
                                                       JobCoordinator* coordinator) {
  const std::string own = HasRole(config, ServerConfig::SHARD) ? MemberName(config, bound) : "";
  return std::make_shared<ShardForwarder>(
      [=](const std::string& shard) {
        return shard == own ? std::vector<std::string>()
                            : coordinator->AddressesOfLocalShard(shard);
      },
      Access{.credentials = config.credentials()});
}

// A shard or a relay joins the coordinator in its own process as it would any other.
Member::Options MemberOptions(const ServerConfig& config, bool relay, Address bound,
                              ExchangeService* exchange) {
  Member::Options options;
  options.identity.set_role(relay ? MemberStatus::RELAY : MemberStatus::SHARD);
  if (relay) options.identity.set_site(config.site());
  *options.identity.mutable_addresses() = config.advertise();
  if (config.advertise().empty()) options.identity.add_addresses(bound.ToString());
  options.identity.set_name(MemberName(config, bound));
  if (bound.IsWildcard()) bound.host = "127.0.0.1";
  options.coordinator = config.has_coordinator() ? config.coordinator() : bound.ToString();
  options.identity.set_memory_limit_bytes(relay ? 0 : int64_t{config.memory_mb()} << 20);
  options.access = {config.use_proxy() && config.has_coordinator(), config.credentials()};
  options.new_task = [=, access = Access::Of(config)](const Assignment& assignment,
                                                      TaskHost* host) {
    const auto start = [&](const auto& job) {
      exchange->Add(assignment.job_id(), relay, job);
      return std::make_unique<Task>(job, [&session = *job] { session.Run(); });
    };
    return relay ? start(std::make_shared<RelayJob>(assignment, host, access))
                 : start(std::make_shared<ShardJob>(assignment, host, access));
  };
  return options;
}

absl::Status Serve(const DaemonFlags& flags) {
  ASSIGN_OR_RETURN(const auto config, LoadConfig<ServerConfig>(flags.config, flags.overrides));

  SetLogFormat(config.log_format());
  // What keeps the certificate from being renewed shows in the check, or later in the log.
  RenewOwnCertificate(config.credentials()).IgnoreError();
  RETURN_IF_ERROR(CheckCredentials(config.credentials()));

  Guard guard(config.credentials());
  std::unique_ptr<JobCoordinator> coordinator;
  std::vector<std::unique_ptr<grpc::Service>> services;
  if (HasRole(config, ServerConfig::COORDINATOR)) {
    absl::StatusOr<std::unique_ptr<JobCoordinator>> started = JobCoordinator::Start(config, &guard);
    if (absl::IsCancelled(started.status())) return absl::OkStatus();
    ASSIGN_OR_RETURN(coordinator, std::move(started));
    services.push_back(NewCoordinatorService(coordinator.get()));
    services.push_back(NewMembershipService(coordinator.get()));
    services.push_back(NewEnrolmentService(coordinator.get()));
    services.push_back(NewUploadsService(coordinator.get()));
  }
  ExchangeService exchange(&guard);

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  std::vector<grpc::Service*> served;
  served.reserve(services.size() + 1);
  for (const auto& service : services) served.push_back(service.get());
  served.push_back(&exchange);
  ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener,
                   Listener::Start({config.listen()}, served, &guard));
  const Address bound = listener->bound()[0];
  std::unique_ptr<Monitor> monitor;
  if (coordinator != nullptr) {
    exchange.ForwardWith(ForwarderToOtherShards(config, bound, coordinator.get()));
    ASSIGN_OR_RETURN(monitor, Monitor::Start(config, coordinator.get()));
  }
  if (!config.address_file().empty()) {
    RETURN_IF_ERROR(WriteFile(config.address_file(), bound.ToString()));
  }

  std::deque<Member> members;
  for (const ServerConfig::Role role : {ServerConfig::SHARD, ServerConfig::RELAY}) {
    if (!HasRole(config, role)) continue;
    Member::Options options = MemberOptions(config, role == ServerConfig::RELAY, bound, &exchange);
    // A coordinator's guard has the revocations first hand.
    if (coordinator == nullptr)
      options.on_revocations = std::bind_front(&Guard::SetRevocations, &guard);
    members.emplace_back(std::move(options));
  }
  ServeUntilStopped([&] {
    std::optional<std::string> awaited =
        coordinator != nullptr ? coordinator->Stop() : std::nullopt;
    for (Member& member : members) {
      std::optional<std::string> own = member.Stop();
      if (!awaited.has_value()) awaited = std::move(own);
    }
    return awaited;
  });
  absl::Status status;
  for (const Member& member : members) status.Update(member.contact().refusal);
  members.clear();
  listener.reset();
  if (coordinator != nullptr && coordinator->replaced())
    return absl::AbortedError("another coordinator has taken over");
  return status;
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  return tandem::DaemonMain(argc, argv, "A Tandem shard, relay or coordinator.", tandem::Serve);
}
