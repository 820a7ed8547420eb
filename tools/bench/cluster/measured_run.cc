#include "tools/bench/cluster/measured_run.h"

#include <cmath>
#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/text_format.h"
#include "tools/bench/cluster/network.h"

namespace tandem {
namespace {

// Null for loopback. Only workers' and relays' links have a delay, so that it is the whole round
// trip's.
absl::StatusOr<std::unique_ptr<Network>> NetworkFor(const LocalCluster::Options& cluster,
                                                    const Conditions& conditions) {
  if (conditions.racks > 0) {
    std::vector<Network::Link> links(cluster.servers);
    for (const int count : {cluster.relays, cluster.workers}) {
      for (int i = 0; i < count; ++i) links.push_back({.rack = 1 + i % conditions.racks});
    }
    return Network::Create(links, conditions.rate);
  }
  if (conditions.rate.empty() && conditions.last_rate.empty() && conditions.delay_ms == 0 &&
      conditions.last_delay_ms == 0)
    return nullptr;
  std::vector<Network::Link> links(cluster.servers, {conditions.rate});
  links.resize(cluster.servers + cluster.relays + cluster.workers,
               {conditions.rate, conditions.delay_ms / 1e3});
  if (!conditions.last_rate.empty()) links.back().rate = conditions.last_rate;
  if (conditions.last_delay_ms > 0) links.back().delay_seconds = conditions.last_delay_ms / 1e3;
  if (cluster.levels > 0 &&
      (conditions.delay_ms > 0 || conditions.last_delay_ms > 0 || !conditions.last_rate.empty()))
    return Invalid("a BCube's links take only --rate");
  ASSIGN_OR_RETURN(std::unique_ptr<Network> network, Network::Create(links));
  RETURN_IF_ERROR(network->AddCube(cluster.workers, cluster.levels, conditions.rate));
  if (conditions.tcp_buffer_bytes > 0)
    RETURN_IF_ERROR(network->SetTcpBuffers(conditions.tcp_buffer_bytes));
  return network;
}

// Waits a moment, in which `worker` has the last one's handicap. Returns whether to stop.
bool Throttle(const Child& worker, const Conditions& conditions) {
  constexpr double kTurn = 0.005;
  const int slowdown = conditions.last_slowdown;
  if (const double freeze = conditions.last_freeze_seconds; freeze > 0) {
    worker.Signal(std::fmod(Now(), 2 * freeze) < freeze ? SIGSTOP : SIGCONT);
    return AwaitStop(kTurn);
  }
  if (slowdown == 1) return AwaitStop(0.2);
  worker.Signal(SIGSTOP);
  const bool stop = AwaitStop(kTurn * (slowdown - 1));
  worker.Signal(SIGCONT);
  return stop || AwaitStop(kTurn);
}

}  // namespace

// The coordinator may be reachable only from inside the network, so the job is submitted by another
// `tandem` on the coordinator's own host.
absl::StatusOr<Result> MeasureRun(const LocalJob& local, const Conditions& conditions) {
  ASSIGN_OR_RETURN(const auto network, NetworkFor(local.cluster, conditions));
  ASSIGN_OR_RETURN(const auto dir, TemporaryDirectory::Create());
  LocalCluster::Options options = local.cluster;
  options.dir = dir->path();
  if (network != nullptr) options.hosts = network->hosts();
  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(options));

  // The links' counters are to show training alone.
  Job job = local.job;
  job.mutable_checkpoint()->set_at_end(false);
  std::string text;
  if (!google::protobuf::TextFormat::PrintToString(job, &text)) {
    return absl::InternalError("cannot print the job");
  }
  RETURN_IF_ERROR(WriteFile(options.dir / "job.txtpb", text));
  std::vector<std::string> command =
      network != nullptr ? options.hosts[0].launcher : Host().launcher;
  command.insert(command.end(),
                 {SiblingExecutable("tandem"), "submit", "job.txtpb", "--coordinator",
                  cluster->coordinator(), "--report", "report.json"});
  ASSIGN_OR_RETURN(const auto submit,
                   Child::Start(command, options.dir / "submit.log", options.dir));
  const Child& last = cluster->daemon(absl::StrCat("worker-", options.workers));
  const absl::Cleanup thaw = [&] { last.Signal(SIGCONT); };
  while (!submit->Wait(0).has_value()) {
    RETURN_IF_ERROR(cluster->CheckAlive());
    if (Throttle(last, conditions)) return absl::CancelledError("interrupted");
  }
  if (submit->Wait(0) != 0) return absl::AbortedError(LastLine(options.dir / "submit.log"));

  Result result;
  ASSIGN_OR_RETURN(const std::string report, ReadFile(options.dir / "report.json"));
  RETURN_IF_ERROR(google::protobuf::json::JsonStringToMessage(report, &result.job));
  for (int i = 0; network != nullptr && i < options.workers; ++i) {
    ASSIGN_OR_RETURN(const int64_t bytes,
                     network->InterfaceBytes(options.servers + options.relays + i));
    result.interface_bytes += bytes;
  }
  for (int rack = 1; rack <= conditions.racks; ++rack) {
    ASSIGN_OR_RETURN(const int64_t up, network->UplinkBytes(rack, /*up=*/true));
    ASSIGN_OR_RETURN(const int64_t down, network->UplinkBytes(rack, /*up=*/false));
    result.bytes_up += up;
    result.bytes_down += down;
  }
  return result;
}

}  // namespace tandem
