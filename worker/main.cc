// tandem-worker: computes for one job at a time. It listens on no port.

#include <unistd.h>

#include <array>
#include <climits>
#include <string>

#include "common/config/load.h"
#include "common/net/daemon.h"
#include "common/net/member.h"
#include "spdlog/spdlog.h"
#include "worker/open_device.h"
#include "worker/worker_task.h"

namespace tandem {
namespace {

std::string DefaultName() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return absl::StrCat(host.data(), "-", getpid());
}

absl::Status Serve(const DaemonFlags& flags) {
  ASSIGN_OR_RETURN(const auto config, LoadConfig<WorkerConfig>(flags.config, flags.overrides));
  ASSIGN_OR_RETURN(const auto device, OpenDevice(config.device(), config.threads()));

  Member::Options options;
  options.identity.set_name(config.name().empty() ? DefaultName() : config.name());
  options.identity.set_role(MemberStatus::WORKER);
  options.identity.set_site(config.site());
  options.identity.set_device(device->Description());
  options.coordinator = config.coordinator();
  options.use_proxy = config.use_proxy();
  options.new_task = std::bind_front(NewWorkerTask, config, device.get());
  spdlog::info("worker {} computes on {}", options.identity.name(), device->Description());
  {
    const Member member(std::move(options));
    ServeUntilStopped();
    RETURN_IF_ERROR(member.refusal());
  }
  return device->Synchronize();
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  return tandem::DaemonMain(argc, argv, "A Tandem worker.", tandem::Serve);
}
