// tandem-worker: computes for one job at a time. It listens only if its config says where.

#include <memory>
#include <ranges>
#include <string>
#include <vector>

#include "common/config/load.h"
#include "common/membership/member.h"
#include "common/net/credentials.h"
#include "common/net/daemon.h"
#include "common/net/listener.h"
#include "common/net/log.h"
#include "common/net/subnet.h"
#include "spdlog/spdlog.h"
#include "worker/daemon/gpu_workers.h"
#include "worker/daemon/worker_task.h"
#include "worker/device/open_device.h"

namespace tandem {
namespace {

// Opens the ports for other workers, and says in `identity` where they are.
absl::StatusOr<std::unique_ptr<Listener>> Listen(const WorkerConfig& config,
                                                 ExchangeService& exchange, Guard& guard,
                                                 MemberStatus& identity) {
  if (!config.has_listen()) return nullptr;
  std::vector<std::string> addresses = {config.listen()};
  addresses.insert(addresses.end(), config.links().begin(), config.links().end());
  ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener,
                   Listener::Start(addresses, {&exchange}, &guard));
  *identity.mutable_addresses() = config.advertise();
  if (config.advertise().empty()) identity.add_addresses(listener->bound()[0].ToString());
  *identity.mutable_switches() = config.switches();
  for (const Address& link : listener->bound() | std::views::drop(1)) {
    identity.add_links(link.ToString());
    if (!config.switches().empty()) continue;
    const absl::StatusOr<std::string> subnet = SubnetOf(link);
    if (!subnet.ok())
      return Invalid("`switches` must name each link's switch, since ", subnet.status().message());
    identity.add_switches(*subnet);
  }
  return listener;
}

absl::Status Serve(const DaemonFlags& flags) {
  ASSIGN_OR_RETURN(const auto config, LoadConfig<WorkerConfig>(flags.config, flags.overrides));
  SetLogFormat(config.log_format());
  RETURN_IF_ERROR(CheckCredentials(config.credentials()));
  if (!config.gpus().empty()) return RunGpuWorkers(config, flags);
  ASSIGN_OR_RETURN(const auto device, OpenDevice(config.device(), config.threads()));

  Member::Options options;
  options.identity.set_name(config.name().empty() ? HostAndPid() : config.name());
  options.identity.set_role(MemberStatus::WORKER);
  options.identity.set_site(config.site());
  options.identity.set_device(device->Description());
  options.coordinator = config.coordinator();
  options.access = Access::Of(config);
  Guard guard(config.credentials());
  options.on_revocations = std::bind_front(&Guard::SetRevocations, &guard);
  ExchangeService exchange(&guard);
  ASSIGN_OR_RETURN(const std::unique_ptr<Listener> listener,
                   Listen(config, exchange, guard, options.identity));
  options.new_task = std::bind_front(NewWorkerTask, config, device.get(), &exchange);
  spdlog::info("worker {} computes on {}", options.identity.name(), device->Description());
  {
    Member member(std::move(options));
    ServeUntilStopped([&] { return member.Stop(); });
    RETURN_IF_ERROR(member.contact().refusal);
  }
  return device->Synchronize();
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  return tandem::DaemonMain(argc, argv, "A Tandem worker.", tandem::Serve);
}
