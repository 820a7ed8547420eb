// `tandem bench quality`.

#include <algorithm>
#include <iostream>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/config/load.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/cluster/measured_run.h"
#include "tools/bench/cluster/plot.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

constexpr char kBsp[] = "BSP: sync={bsp{}}; push={raw{}}; pull={raw{}}";
// One worker that takes back its own updates whole trains as it would with no cluster.
constexpr char kLone[] =
    "lone worker: workers=1; plan={servers{}}; sync={local_sgd{period:1000}}; push={raw{}}; "
    "pull={raw{}}";

// Tandem at about 1000 times fewer bytes, with signs under Muon and otherwise top-k, and two
// published methods.
std::vector<std::string> UsualSettings(const Job& job) {
  // SparseLoCo's reply has every value that any worker sent.
  constexpr double kSparseLocoDensity = 1.0 / 64;
  return {
      job.optimizer().has_muon()
          ? "Tandem: sync={losp{min_steps:10 merge_after:1}}; push={signs{}}; pull={signs{}}"
          : "Tandem: sync={losp{min_steps:5 merge_after:1}}; push={top_k{density:0.01 bits:1}}; "
            "pull={top_k{density:0.015 bits:1}}",
      "DiLoCo: sync={local_sgd{period:30} outer{rate:0.7 momentum:0.9}}; push={raw{}}; "
      "pull={raw{}}",
      absl::StrFormat("SparseLoCo: sync={local_sgd{period:30 keep:0} outer{residual_decay:0.95}}; "
                      "push={top_k{density:%g}}; pull={top_k{density:%g bits:8}}",
                      kSparseLocoDensity, std::min(kSparseLocoDensity * job.workers(), 1.0))};
}

struct Variant {
  std::string name;
  Job job;
  std::vector<JobStatus> runs;
  // BSP or the lone worker.
  bool is_reference = false;
  // For the others, if there are references: the index of BSP on the same workers. The lone worker
  // is the first of all.
  std::optional<size_t> bsp;
};

absl::StatusOr<Variant> ParseVariant(const Job& job, const std::string& text) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits(':', 1));
  if (parts.first == text || parts.first.find('=') != std::string::npos)
    return Invalid("--try ", text, ": expected NAME: PATH=VALUE; ...");
  std::vector<std::string> overrides = absl::StrSplit(parts.second, ';', absl::SkipWhitespace());
  for (std::string& assignment : overrides) absl::StripAsciiWhitespace(&assignment);
  ASSIGN_OR_RETURN(Job changed, WithOverrides(job, overrides));
  return Variant{parts.first, std::move(changed)};
}

absl::StatusOr<std::vector<Variant>> VariantsOf(Job job, const Flags& flags) {
  std::vector<Variant> variants;
  const auto add = [&](const std::string& text, std::optional<size_t> bsp) -> absl::Status {
    ASSIGN_OR_RETURN(Variant variant, ParseVariant(job, text));
    variant.is_reference = flags.references && !bsp.has_value();
    variant.bsp = bsp;
    variants.push_back(std::move(variant));
    return absl::OkStatus();
  };
  if (flags.references) RETURN_IF_ERROR(add(kLone, std::nullopt));
  for (const int workers :
       flags.worker_counts.empty() ? std::vector{job.workers()} : flags.worker_counts) {
    job.set_workers(workers);
    const auto bsp = flags.references ? std::optional(variants.size()) : std::nullopt;
    if (flags.references) RETURN_IF_ERROR(add(kBsp, std::nullopt));
    for (const std::string& text : flags.variants.empty() ? UsualSettings(job) : flags.variants)
      RETURN_IF_ERROR(add(text, bsp));
  }
  return variants;
}

// The AUC or the accuracy in per cent for classes, and otherwise what the job minimises.
double Score(const Job& job, const Metrics& metrics) {
  if (job.model().has_gpt()) return metrics.loss();
  if (metrics.has_auc()) return metrics.auc();
  return metrics.has_rmse() ? metrics.rmse() : 100 * metrics.accuracy();
}

double Mean(const Variant& variant, absl::FunctionRef<double(const JobStatus&)> figure) {
  double sum = 0;
  for (const JobStatus& run : variant.runs) sum += figure(run);
  return sum / static_cast<double>(variant.runs.size());
}

PlotPoint PointOf(const Variant& variant) {
  const auto score = [&](const JobStatus& run) { return Score(variant.job, run.metrics()); };
  const auto [low, high] = std::ranges::minmax_element(variant.runs, {}, score);
  return {variant.name, Mean(variant, TimesFewerBytes), Mean(variant, score), score(*low),
          score(*high)};
}

absl::Status Report(const std::vector<Variant>& variants, const Flags& flags) {
  const Variant& first = variants[0];
  const char* metric = first.job.model().has_gpt()          ? "loss"
                       : first.runs[0].metrics().has_rmse() ? "RMSE"
                       : first.runs[0].metrics().has_auc()  ? "AUC"
                                                            : "accuracy, %";
  Rows rows = {{"SETTING", "WORKERS", "FEWER BYTES", absl::AsciiStrToUpper(metric), "RANGE",
                "GAIN KEPT", "STEPS", "SECONDS", "EXAMPLES/S", "WAITING"}};
  std::vector<PlotPoint> points;
  std::vector<PlotPoint> levels;
  std::vector<PlotPoint> by_workers;
  for (const Variant& variant : variants) {
    const PlotPoint point = PointOf(variant);
    const int workers = variant.job.workers();
    by_workers.emplace_back(point).x = workers;
    PlotPoint& by_bytes = (variant.is_reference ? levels : points).emplace_back(point);
    if (flags.worker_counts.size() > 1 && workers > 1)
      absl::StrAppend(&by_bytes.name, ", ", workers);
    std::string kept = "-";
    if (variant.bsp.has_value()) {
      const double lone = PointOf(variants[0]).y;
      kept = absl::StrFormat("%.0f%%",
                             100 * (point.y - lone) / (PointOf(variants[*variant.bsp]).y - lone));
    }
    const bool missed = std::ranges::any_of(variant.runs, [](const JobStatus& run) {
      return run.has_target_reached() && !run.target_reached();
    });
    rows.push_back({variant.name + (missed ? " (missed the target)" : ""), absl::StrCat(workers),
                    workers > 1 ? absl::StrFormat("%.1fx", point.x) : "-",
                    absl::StrFormat("%.4f", point.y),
                    absl::StrFormat("%.4f to %.4f", point.low, point.high), kept,
                    absl::StrFormat("%.0f", Mean(variant, &JobStatus::steps)),
                    absl::StrFormat("%.2f", Mean(variant, &JobStatus::train_seconds)),
                    absl::StrFormat("%.0f", Mean(variant, &JobStatus::examples_per_second)),
                    absl::StrFormat("%.1f%%", 100 * Mean(variant, &JobStatus::wait_fraction))});
  }
  std::cout << FormatTable(rows);
  if (!flags.plot.empty()) {
    RETURN_IF_ERROR(WriteFile(
        flags.plot, Plot(points, levels, "times fewer bytes than dense exchange", metric)));
  }
  return flags.workers_plot.empty()
             ? absl::OkStatus()
             : WriteFile(flags.workers_plot, Plot(by_workers, {}, "workers", metric));
}

}  // namespace

absl::Status BenchQuality(const Flags& flags) {
  ASSIGN_OR_RETURN(LocalJob local, LocalJob::Load(flags));
  local.data = {};
  for (const std::string& plot : {flags.plot, flags.workers_plot}) {
    if (!plot.empty()) RETURN_IF_ERROR(AtomicFile::Create(plot).status());
  }
  ASSIGN_OR_RETURN(std::vector<Variant> variants, VariantsOf(local.job, flags));

  CatchStopSignals();
  for (int seed = 0; seed < flags.repeats; ++seed) {
    for (Variant& variant : variants) {
      local.job = variant.job;
      local.job.set_seed(variant.job.seed() + seed);
      local.FitWorkers();
      ASSIGN_OR_RETURN(
          const Result result,
          MeasureRun(local, variant.job.workers() > 1 ? flags.conditions : Conditions()));
      const JobStatus& run = variant.runs.emplace_back(result.job);
      std::cerr << absl::StrFormat(
          "%s, %d worker(s), seed %d: %s, %.0fx, %.1f s\n", variant.name, variant.job.workers(),
          local.job.seed(), MetricsText(run.metrics()), TimesFewerBytes(run), run.train_seconds());
    }
  }
  return Report(variants, flags);
}

}  // namespace tandem
