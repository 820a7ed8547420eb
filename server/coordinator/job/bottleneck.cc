#include "server/coordinator/job/bottleneck.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace tandem {
namespace {

// A smaller share of the time is not worth chasing.
constexpr double kNotable = 0.15;

double Waited(const WorkerStatus& worker) {
  return worker.wait_seconds() / std::max(worker.train_seconds(), 1e-9);
}

const char* NetworkAdvice(const Job& job) {
  if (job.plan().sharded()) return "a larger batch_size would make that share smaller";
  if (job.sync().has_bsp() || job.sync().has_local_sgd()) return "sync { losp {} } would hide that";
  return "a sparser push and pull, or a higher max_steps, would hide more";
}

}  // namespace

std::string Bottleneck(const Job& job, const JobStatus& status) {
  if (!status.waiting_for().empty()) return "It is waiting for " + status.waiting_for() + ".";
  if (status.rounds() == 0 || status.workers().empty() || status.train_seconds() <= 0) return "";
  const auto [busiest, idlest] = std::ranges::minmax_element(status.workers(), {}, Waited);
  const auto [slowest, fastest] =
      std::ranges::minmax_element(status.workers(), {}, &WorkerStatus::examples_per_second);
  double seconds = 1e-9;
  double coding = 0;
  double stalled = 0;
  for (const WorkerStatus& worker : status.workers()) {
    seconds += worker.train_seconds();
    coding += worker.coding_seconds();
    stalled = std::max(stalled, worker.stall_seconds() / std::max(worker.train_seconds(), 1e-9));
  }
  if (Waited(*idlest) > kNotable && stalled > Waited(*idlest) / 2) {
    return absl::StrFormat(
        "The bottleneck is stalls, as after a fault: rounds stood still %.0f%% of the time.",
        100 * std::min(stalled, 1.0));
  }
  // On a slow link all wait alike. For a slow worker, all wait but that one.
  if (Waited(*idlest) - Waited(*busiest) > std::max(kNotable, Waited(*busiest))) {
    return absl::StrFormat(
        "The bottleneck is worker %s: others wait for it up to %.0f%% of the time.",
        busiest->name(), 100 * Waited(*idlest));
  }
  if (status.wait_fraction() > std::max(kNotable, coding / seconds)) {
    return absl::StrFormat(
        "The bottleneck is the network or the shards: workers wait %.0f%% of the time, while each "
        "sends %.1f Mbit/s; %s.",
        100 * status.wait_fraction(), 8e-6 * static_cast<double>(status.bytes_pushed()) / seconds,
        NetworkAdvice(job));
  }
  if (coding / seconds > kNotable) {
    return absl::StrFormat(
        "The bottleneck is encoding and merging, at %.0f%% of the time; take more steps a round.",
        100 * coding / seconds);
  }
  return absl::StrFormat("The bottleneck is computation: workers compute %.0f%% of the time%s.",
                         100 * (1 - status.wait_fraction() - coding / seconds),
                         slowest->examples_per_second() > 0.6 * fastest->examples_per_second()
                             ? ""
                             : absl::StrFormat(", and %s has %.0f%% of %s's speed", slowest->name(),
                                               100 * slowest->examples_per_second() /
                                                   std::max(fastest->examples_per_second(), 1e-9),
                                               fastest->name()));
}

}  // namespace tandem
