// `tandem bench train`.

#include <algorithm>
#include <cmath>
#include <future>
#include <iostream>
#include <optional>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "nlohmann/json.hpp"
#include "tools/bench/benchmarks.h"
#include "tools/bench/cluster/measured_run.h"
#include "tools/bench/micro/lone_worker.h"
#include "tools/ctl/render.h"
#include "worker/device/open_device.h"

namespace tandem {
namespace {

// The seconds until the last of the job's workers, all running at once, has taken `steps` steps.
absl::StatusOr<double> TrainAlone(const LocalJob& local, int64_t steps) {
  std::vector<std::unique_ptr<Device>> devices;
  std::vector<LoneWorker> workers;
  for (int rank = 0; rank < local.cluster.workers; ++rank) {
    ASSIGN_OR_RETURN(devices.emplace_back(),
                     OpenDevice(local.cluster.device, local.cluster.threads));
    ASSIGN_OR_RETURN(workers.emplace_back(), LoneWorker::Create(local, rank, devices.back().get()));
  }
  std::vector<std::future<absl::StatusOr<double>>> runs;
  runs.reserve(workers.size());
  for (LoneWorker& worker : workers) {
    runs.push_back(std::async(std::launch::async, &LoneWorker::Run, &worker, steps, steps));
  }
  double longest = 0;
  for (auto& run : runs) {
    ASSIGN_OR_RETURN(const double seconds, run.get());
    longest = std::max(longest, seconds);
  }
  return longest;
}

struct Trial {
  Result link;
  std::optional<Result> loopback;
  double alone_seconds = 0;
};

absl::StatusOr<Trial> RunTrial(const LocalJob& local, const Conditions& conditions, bool loopback) {
  Trial trial;
  ASSIGN_OR_RETURN(trial.link, MeasureRun(local, conditions));
  ASSIGN_OR_RETURN(trial.alone_seconds, TrainAlone(local, std::lround(trial.link.job.steps())));
  if (loopback) {
    ASSIGN_OR_RETURN(trial.loopback, MeasureRun(local, {}));
  }
  return trial;
}

void PrintTable(const std::vector<Trial>& trials, const std::string& rate) {
  Rows rows = {{"RUN", "STEPS", "SECONDS", "EXAMPLES/S", "TO LONE", "TEST", "WAITING",
                "FEWER BYTES", "ON THE WIRE"}};
  std::vector<double> ratios;
  for (const Trial& trial : trials) {
    const auto add = [&](const std::string& name, const Result& result) {
      const JobStatus& job = result.job;
      const double seconds_alone = trial.alone_seconds * job.steps() / trial.link.job.steps();
      rows.push_back(
          {name, absl::StrCat(job.steps()), absl::StrFormat("%.2f", job.train_seconds()),
           absl::StrFormat("%.0f", job.examples_per_second()),
           absl::StrFormat("%.3f", job.train_seconds() / seconds_alone), TestMetric(job.metrics()),
           absl::StrFormat("%.1f%%", 100 * job.wait_fraction()),
           absl::StrFormat("%.0fx", TimesFewerBytes(job)),
           result.interface_bytes == 0
               ? "-"
               : absl::StrFormat("%.0fx",
                                 job.dense_bytes() / static_cast<double>(result.interface_bytes))});
    };
    add(rate, trial.link);
    if (trial.loopback.has_value()) add("loopback", *trial.loopback);
    rows.push_back({"lone workers", absl::StrCat(trial.link.job.steps()),
                    absl::StrFormat("%.2f", trial.alone_seconds),
                    absl::StrFormat("%.0f", static_cast<double>(trial.link.job.examples()) /
                                                trial.alone_seconds),
                    "1", "-", "-", "-", "-"});
    ratios.push_back(trial.link.job.train_seconds() / trial.alone_seconds);
  }
  std::cout << FormatTable(rows)
            << absl::StrFormat(
                   "\nAt %s the job takes %.3f times as long as lone workers (median).\n", rate,
                   Median(ratios));
}

void PrintJson(const std::vector<Trial>& trials, const std::string& rate) {
  nlohmann::ordered_json all = {{"rate", rate}};
  for (const Trial& trial : trials) {
    all["trials"].push_back({{"link", nlohmann::ordered_json::parse(Json(trial.link.job))},
                             {"interface_bytes", trial.link.interface_bytes},
                             {"lone_seconds", trial.alone_seconds}});
    if (trial.loopback.has_value())
      all["trials"].back()["loopback"] = nlohmann::ordered_json::parse(Json(trial.loopback->job));
  }
  std::cout << all.dump(1) << "\n";
}

}  // namespace

absl::Status BenchTrain(const Flags& flags) {
  ASSIGN_OR_RETURN(const LocalJob local, LocalJob::Load(flags));
  CatchStopSignals();
  Conditions conditions = flags.conditions;
  if (conditions.rate.empty()) conditions.rate = "100mbit";
  std::vector<Trial> trials;
  for (int i = 1; i <= flags.repeats; ++i) {
    std::cerr << "Trial " << i << " of " << flags.repeats << "\n";
    ASSIGN_OR_RETURN(trials.emplace_back(), RunTrial(local, conditions, flags.loopback));
  }
  (flags.json ? PrintJson : PrintTable)(trials, conditions.rate);
  return absl::OkStatus();
}

}  // namespace tandem
