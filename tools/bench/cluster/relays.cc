// `tandem bench relays`.

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/placement/plan.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/cluster/measured_run.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

std::vector<std::string> RowOf(const char* name, const Result& result) {
  const JobStatus& job = result.job;
  const auto kilobytes = [&](int64_t bytes) {
    return absl::StrFormat("%.1f", static_cast<double>(bytes) / job.steps() / 1e3);
  };
  return {name,
          kilobytes(result.bytes_up),
          kilobytes(result.bytes_down),
          absl::StrFormat("%.2f", 1e3 * job.train_seconds() / job.steps()),
          absl::StrFormat("%.0f%%", 100 * job.wait_fraction()),
          TestMetric(job.metrics())};
}

}  // namespace

absl::Status BenchRelays(const Flags& flags) {
  ASSIGN_OR_RETURN(LocalJob local, LocalJob::Load(flags));
  local.data = {};
  Conditions conditions = flags.conditions;
  if (conditions.rate.empty()) conditions.rate = "100mbit";
  conditions.racks = 2;
  if (local.job.workers() < conditions.racks)
    return Invalid("the job needs a worker for each of ", conditions.racks, " racks");
  CatchStopSignals();

  const int shards = ShardsWanted(local.job);
  local.job.mutable_plan()->mutable_libra()->set_shards(shards);
  local.cluster.relays = conditions.racks;
  ASSIGN_OR_RETURN(const Result relayed, MeasureRun(local, conditions));
  local.job.mutable_plan()->mutable_servers()->set_shards(shards);
  local.cluster.relays = 0;
  ASSIGN_OR_RETURN(const Result direct, MeasureRun(local, conditions));

  const double bytes = static_cast<double>(direct.bytes_up) / direct.job.steps() /
                       (static_cast<double>(relayed.bytes_up) / relayed.job.steps());
  const double time = direct.job.train_seconds() / direct.job.steps() /
                      (relayed.job.train_seconds() / relayed.job.steps());
  std::cout << FormatTable({{"PLAN", "KB IN A STEP", "KB OUT", "MS A STEP", "WAITING", "TEST"},
                            RowOf("servers", direct),
                            RowOf("libra", relayed)})
            << absl::StrFormat(
                   "\nWith relays the shards take %.2f times fewer bytes, and a step is %.2f times "
                   "faster: %.0f%% of that.\n",
                   bytes, time, 100 * time / bytes);
  return absl::OkStatus();
}

}  // namespace tandem
