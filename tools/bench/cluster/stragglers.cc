// `tandem bench stragglers`. The job's last worker is absent, healthy, frozen, behind a poor link,
// or slow.

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/cluster/measured_run.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

struct Trouble {
  std::string name;
  Conditions conditions;
  bool absent = false;
  // Of the healthy workers, over all seeds.
  double examples = 0;
  double train_seconds = 0;
  double wait_seconds = 0;
  int64_t late_updates = 0;
  double all_examples = 0;
  int reached = 0;
  Metrics last_metrics;
};

absl::Status RunWith(Trouble& trouble, LocalJob local) {
  const std::string last = absl::StrCat("worker-", local.cluster.workers);
  if (trouble.absent) local.job.set_min_workers(--local.cluster.workers);
  ASSIGN_OR_RETURN(const Result result, MeasureRun(local, trouble.conditions));
  double examples = 0;
  for (const WorkerStatus& worker : result.job.workers()) {
    if (worker.name() == last) continue;
    examples += static_cast<double>(worker.steps() * local.job.batch_size());
    trouble.train_seconds += worker.train_seconds();
    trouble.wait_seconds += worker.wait_seconds();
    trouble.late_updates += worker.late_updates();
  }
  trouble.examples += examples;
  trouble.all_examples += static_cast<double>(result.job.examples());
  trouble.reached += result.job.target_reached() ? 1 : 0;
  trouble.last_metrics = result.job.metrics();
  std::cerr << absl::StrFormat("%s, seed %d: %.0f examples, %s\n", trouble.name, local.job.seed(),
                               examples, MetricsText(result.job.metrics()));
  return absl::OkStatus();
}

}  // namespace

absl::Status BenchStragglers(const Flags& flags) {
  ASSIGN_OR_RETURN(LocalJob local, LocalJob::Load(flags));
  local.data = {};
  if (local.job.workers() < 2) return Invalid("the job needs at least 2 workers");
  CatchStopSignals();
  std::vector<Trouble> troubles = {
      {"absent", {}, /*absent=*/true},
      {"healthy"},
      {"frozen 3 s of 6", {.last_freeze_seconds = 3}},
      {"1 Mbit/s, 300 ms", {.last_rate = "1mbit", .last_delay_ms = 300}},
      {"10 times slower", {.last_slowdown = 10}}};
  for (int seed = 0; seed < flags.repeats; ++seed) {
    for (Trouble& trouble : troubles) RETURN_IF_ERROR(RunWith(trouble, local));
    local.job.set_seed(local.job.seed() + 1);
  }
  Rows rows = {{"LAST WORKER", "REACHED", "OTHERS' EXAMPLES", "TO ABSENT", "EACH ONE'S EXAMPLES/S",
                "THEY WAITED", "THEIR LATE UPDATES", "ITS SHARE", "LAST TEST"}};
  for (const Trouble& each : troubles) {
    rows.push_back(
        {each.name,
         local.job.stop().has_target() ? absl::StrCat(each.reached, " of ", flags.repeats) : "-",
         absl::StrFormat("%.0f", each.examples / flags.repeats),
         absl::StrFormat("%.2f", each.examples / troubles[0].examples),
         absl::StrFormat("%.0f", each.examples / each.train_seconds),
         absl::StrFormat("%.1f%%", 100 * each.wait_seconds / each.train_seconds),
         absl::StrCat(each.late_updates),
         absl::StrFormat("%.0f%%", 100 * std::max(1 - each.examples / each.all_examples, 0.0)),
         MetricsText(each.last_metrics)});
  }
  std::cout << FormatTable(rows);
  return absl::OkStatus();
}

}  // namespace tandem
