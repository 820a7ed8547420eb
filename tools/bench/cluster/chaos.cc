// `tandem bench chaos`. The coordinator, each shard and each worker have a network namespace of
// their own. Faults come one at a time, evenly over the job's examples, and what dies is started
// again.

#include <algorithm>
#include <csignal>
#include <iostream>
#include <map>
#include <random>
#include <ranges>

#include "absl/strings/str_format.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/cluster/network.h"
#include "tools/ctl/follow.h"
#include "tools/ctl/local_job.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

using absl::StrCat;
using absl::StrFormat;

struct Fault {
  enum class Kind : uint8_t { kKill, kFreeze, kPartition };

  Kind kind;
  int host;
  // For a partition of one link.
  std::optional<int> peer;
  double seconds;
  // The longest that the other workers' rounds were held up, until the next fault.
  double stall = 0;
};

std::vector<Fault> DrawFaults(const LocalCluster::Options& cluster, int signals, uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  const auto seconds = [&] { return 1 + below(900) / 100.0; };
  std::vector<Fault> faults;
  for (int count = 1; count <= signals; ++count) {
    faults.push_back({below(2) == 0 ? Fault::Kind::kKill : Fault::Kind::kFreeze,
                      below(cluster.servers + cluster.workers), std::nullopt, seconds()});
    if (count % 5 != 0) continue;
    Fault& cut = faults.emplace_back(
        Fault::Kind::kPartition, below(cluster.servers + cluster.workers), std::nullopt, seconds());
    if (cut.host >= cluster.servers && below(2) == 0) cut.peer = below(cluster.servers);
  }
  return faults;
}

class FaultTrial {
 public:
  FaultTrial(const LocalJob* local, const Network* network, std::vector<Fault> faults)
      : local_(local), network_(network), faults_(std::move(faults)) {}

  absl::Status Run() {
    ASSIGN_OR_RETURN(const auto dir, TemporaryDirectory::Create());
    LocalCluster::Options options = local_->cluster;
    options.dir = dir->path();
    ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(options));
    ASSIGN_OR_RETURN(const Client client, Client::Connect(cluster->coordinator()));
    const double start = Now();
    ASSIGN_OR_RETURN(const std::string id, client.Submit(local_->job));
    while (job_.state() == JobStatus::QUEUED || job_.state() == JobStatus::RUNNING) {
      if (AwaitStop(0.1)) return absl::CancelledError("interrupted");
      RETURN_IF_ERROR(cluster->Revive());
      if (heal_at_.has_value() && Now() > *heal_at_) RETURN_IF_ERROR(Heal(*cluster));
      const bool coordinator_frozen =
          heal_at_.has_value() && last().host == 0 && last().kind == Fault::Kind::kFreeze;
      if (coordinator_frozen) continue;
      const absl::StatusOr<ClusterStatus> status = client.Status(id);
      if (!status.ok()) continue;
      Observe(status->jobs(0));
      if (IsDue()) RETURN_IF_ERROR(Strike(*cluster));
    }
    seconds_ = Now() - start;
    if (heal_at_.has_value()) RETURN_IF_ERROR(Heal(*cluster));
    if (job_.state() != JobStatus::SUCCEEDED) {
      ASSIGN_OR_RETURN(const JobLog log, client.Logs(id));
      for (const JobEvent& event : log.events()) std::cerr << EventLine(event);
    }
    return OutcomeOf(job_);
  }

  double examples_per_second() const { return static_cast<double>(job_.examples()) / seconds_; }

  // The part of the workers' time in which they were neither frozen nor cut off.
  double LiveShare() const {
    double absent_seconds = 0;
    for (const Fault& fault : faults_ | std::views::take(struck_)) {
      if (fault.kind != Fault::Kind::kKill && fault.host >= local_->cluster.servers)
        absent_seconds += fault.seconds;
    }
    return 1 - absent_seconds / (seconds_ * local_->cluster.workers);
  }

  std::vector<std::string> Row(const char* name, double reference) const {
    return {name,
            StrCat(struck_),
            StrFormat("%.0f", seconds_),
            StrFormat("%.0f", examples_per_second()),
            StrFormat("%.1f%%", 100 * examples_per_second() / reference),
            StrFormat("%.1f%%", 100 * examples_per_second() / (reference * LiveShare())),
            StrCat(rollbacks_),
            MetricsText(job_.metrics())};
  }

  Rows Stalls() const {
    std::map<std::string, std::vector<double>> stalls;
    for (size_t i = 0; i < struck_; ++i) stalls[Title(faults_[i])].push_back(faults_[i].stall);
    Rows rows = {{"FAULT", "COUNT", "MEDIAN STALL, S", "LONGEST"}};
    for (auto& [title, seconds] : stalls) {
      std::ranges::sort(seconds);
      const auto text = [](double stall) {
        return stall == 0 ? "under 0.5" : StrFormat("%.1f", stall);
      };
      rows.push_back(
          {title, StrCat(seconds.size()), text(seconds[seconds.size() / 2]), text(seconds.back())});
    }
    return rows;
  }

 private:
  Fault& last() { return faults_[struck_ - 1]; }

  std::string NameOf(int host) const {
    const int servers = local_->cluster.servers;
    return host < servers ? StrCat("server-", host + 1) : StrCat("worker-", host - servers + 1);
  }

  std::string Title(const Fault& fault) const {
    return StrCat(fault.host == 0                        ? "coordinator"
                  : fault.host < local_->cluster.servers ? "shard"
                                                         : "worker",
                  fault.kind == Fault::Kind::kKill     ? " killed"
                  : fault.kind == Fault::Kind::kFreeze ? " frozen"
                                                       : " cut off");
  }

  bool IsDue() const {
    return !heal_at_.has_value() && struck_ < faults_.size() && job_.rounds() > 0 &&
           static_cast<double>(job_.examples()) * (static_cast<double>(faults_.size()) + 1) >=
               static_cast<double>(job_.total_examples()) * (static_cast<double>(struck_) + 1);
  }

  void Observe(const JobStatus& job) {
    if (job.has_resumed_from_round() && job.rounds() < job_.rounds()) ++rollbacks_;
    job_ = job;
    for (const WorkerStatus& worker : job.workers()) {
      if (worker.rounds() == 0) continue;
      const bool stalled = std::exchange(stalls_[worker.name()], worker.stalls()) < worker.stalls();
      if (stalled && struck_ > 0 && worker.name() != NameOf(last().host)) {
        last().stall = std::max(last().stall, worker.last_stall_seconds());
      }
    }
  }

  absl::Status Strike(LocalCluster& cluster) {
    const Fault& fault = faults_[struck_++];
    std::cerr << StrFormat("step %.0f: %s (%s)\n", job_.steps(), Title(fault), NameOf(fault.host));
    if (fault.kind != Fault::Kind::kKill) heal_at_ = Now() + fault.seconds;
    if (fault.kind == Fault::Kind::kPartition) return network_->Cut(fault.host, fault.peer);
    cluster.daemon(NameOf(fault.host)).Signal(fault.kind == Fault::Kind::kKill ? SIGKILL : SIGSTOP);
    return absl::OkStatus();
  }

  absl::Status Heal(LocalCluster& cluster) {
    heal_at_.reset();
    if (last().kind == Fault::Kind::kPartition) return network_->Heal(last().host);
    cluster.daemon(NameOf(last().host)).Signal(SIGCONT);
    return absl::OkStatus();
  }

  const LocalJob* local_;
  const Network* network_;
  std::vector<Fault> faults_;
  size_t struck_ = 0;
  std::optional<double> heal_at_;
  JobStatus job_;
  std::map<std::string, int64_t> stalls_;
  int rollbacks_ = 0;
  double seconds_ = 0;
};

}  // namespace

absl::Status BenchChaos(const Flags& flags) {
  ASSIGN_OR_RETURN(LocalJob local, LocalJob::Load(flags));
  local.data = {};
  if (!local.job.stop().has_steps() && !local.job.stop().has_epochs()) {
    return Invalid(
        "faults are spread over the job's length, so it needs stop.steps or stop.epochs");
  }
  if (!local.job.has_min_workers()) local.job.set_min_workers(1);
  local.cluster.lone_coordinator = true;
  ++local.cluster.servers;
  CatchStopSignals();
  ASSIGN_OR_RETURN(
      const auto network,
      Network::Create(std::vector<Network::Link>(local.cluster.servers + local.cluster.workers)));
  local.cluster.hosts = network->hosts();
  RETURN_IF_ERROR(network->Enter(0));

  FaultTrial disturbed(&local, network.get(), DrawFaults(local.cluster, flags.faults, flags.seed));
  FaultTrial calm(&local, network.get(), {});
  RETURN_IF_ERROR(disturbed.Run());
  std::cout << FormatTable(disturbed.Stalls()) << "\n" << std::flush;
  Rows rows = {
      {"RUN", "FAULTS", "SECONDS", "EXAMPLES/S", "SHARE", "OF LIVE WORKERS'", "ROLLBACKS", "TEST"}};
  if (flags.references) {
    RETURN_IF_ERROR(calm.Run());
    rows.push_back(calm.Row("undisturbed", calm.examples_per_second()));
  }
  rows.push_back(
      disturbed.Row("disturbed", (flags.references ? calm : disturbed).examples_per_second()));
  std::cout << FormatTable(rows);
  return absl::OkStatus();
}

}  // namespace tandem
