// `tandem bench hosts`.

#include <algorithm>
#include <csignal>
#include <deque>

#include "absl/cleanup/cleanup.h"
#include "common/base/status.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/cluster/network.h"

namespace tandem {

absl::Status RunOnHosts(const Flags& flags) {
  const LaunchFlags& own = flags.launch;
  if (own.command.empty()) return Invalid("name the command to run on each host");
  CatchStopSignals();
  std::vector<Network::Link> links(own.servers, {flags.conditions.rate});
  links.resize(own.servers + own.workers, {flags.conditions.rate, flags.conditions.delay_ms / 1e3});
  ASSIGN_OR_RETURN(const auto network, Network::Create(links));
  ASSIGN_OR_RETURN(const auto dir, TemporaryDirectory::Create());
  const std::vector<Host>& hosts = network->hosts();
  ASSIGN_OR_RETURN(const auto cluster,
                   LocalCluster::Start(
                       {.dir = dir->path(), .servers = own.servers, .workers = 0, .hosts = hosts}));
  std::deque<std::unique_ptr<Child>> copies;
  // What a copy has forked is in its process group.
  const absl::Cleanup end_groups = [&] {
    for (const auto& copy : copies) {
      if (copy != nullptr && copy->Wait(0) != 0) kill(-copy->pid(), SIGKILL);
    }
  };
  for (int rank = 0; rank < own.workers; ++rank) {
    const Host& host = hosts[own.servers + rank];
    std::vector<std::string> command = host.launcher;
    command.insert(
        command.end(),
        {"env", absl::StrCat("RANK=", rank), absl::StrCat("WORLD_SIZE=", own.workers),
         "MASTER_ADDR=" + hosts[own.servers].ip, "MASTER_PORT=29500", "HOST_ADDR=" + host.ip,
         "GLOO_SOCKET_IFNAME=eth0", absl::StrCat("OMP_NUM_THREADS=", ThreadsEach(own.workers)),
         "TANDEM_COORDINATOR=" + cluster->coordinator(), "TANDEM_CREDENTIALS="});
    command.insert(command.end(), own.command.begin(), own.command.end());
    ASSIGN_OR_RETURN(copies.emplace_back(), Child::Start(command, /*log=*/{}));
  }
  while (!std::ranges::all_of(copies, [](const auto& copy) { return copy->Wait(0) == 0; })) {
    if (AwaitStop(0.2)) return absl::CancelledError("interrupted");
    for (const auto& copy : copies) {
      if (const int status = copy->Wait(0).value_or(0); status != 0)
        return absl::AbortedError(absl::StrCat("the command exited with status ", status));
    }
  }
  return absl::OkStatus();
}

}  // namespace tandem
