// `tandem bench quality`.

#include <algorithm>
#include <iostream>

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

constexpr const char* kReferences[] = {
    "BSP: sync={bsp{}}; push={raw{}}; pull={raw{}}",
    // One worker that takes back its own updates whole trains as it would with no cluster.
    "lone worker: workers=1; plan={servers{}}; sync={local_sgd{period:1000}}; push={raw{}}; "
    "pull={raw{}}"};

std::string Sparse(const char* name, int period, double density) {
  return absl::StrFormat(
      "%s: sync.losp={min_steps:%d merge_after:1}; push={top_k{density:%g}}; "
      "pull={top_k{density:%g}}",
      name, period, density, density);
}

struct Variant {
  std::string name;
  Job job;
  std::vector<JobStatus> runs;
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

absl::Status Report(const std::vector<Variant>& variants, size_t references,
                    const std::string& plot) {
  const Variant& first = variants[0];
  const char* metric = first.job.model().has_gpt()          ? "loss"
                       : first.runs[0].metrics().has_rmse() ? "RMSE"
                       : first.runs[0].metrics().has_auc()  ? "AUC"
                                                            : "accuracy, %";
  Rows rows = {{"SETTING", "FEWER BYTES", absl::AsciiStrToUpper(metric), "RANGE", "GAIN KEPT",
                "STEPS", "SECONDS", "EXAMPLES/S", "WAITING"}};
  std::vector<PlotPoint> points;
  std::vector<PlotPoint> levels;
  for (const Variant& variant : variants) {
    const bool reference = levels.size() < references;
    const PlotPoint point = (reference ? levels : points).emplace_back(PointOf(variant));
    const bool missed = std::ranges::any_of(variant.runs, [](const JobStatus& run) {
      return run.has_target_reached() && !run.target_reached();
    });
    rows.push_back(
        {variant.name + (missed ? " (missed the target)" : ""),
         variant.job.workers() > 1 ? absl::StrFormat("%.1fx", point.x) : "-",
         absl::StrFormat("%.4f", point.y), absl::StrFormat("%.4f to %.4f", point.low, point.high),
         reference || levels.empty() ? "-"
                                     : absl::StrFormat("%.0f%%", 100 * (point.y - levels[1].y) /
                                                                     (levels[0].y - levels[1].y)),
         absl::StrFormat("%.0f", Mean(variant, &JobStatus::steps)),
         absl::StrFormat("%.2f", Mean(variant, &JobStatus::train_seconds)),
         absl::StrFormat("%.0f", Mean(variant, &JobStatus::examples_per_second)),
         absl::StrFormat("%.1f%%", 100 * Mean(variant, &JobStatus::wait_fraction))});
  }
  std::cout << FormatTable(rows);
  return plot.empty() ? absl::OkStatus()
                      : WriteFile(plot, Plot(points, levels,
                                             "times fewer bytes than dense exchange", metric));
}

}  // namespace

absl::Status BenchQuality(const Flags& flags) {
  ASSIGN_OR_RETURN(LocalJob local, LocalJob::Load(flags));
  local.data = {};
  if (!flags.plot.empty()) RETURN_IF_ERROR(AtomicFile::Create(flags.plot).status());
  std::vector<std::string> texts = flags.variants;
  if (texts.empty())
    texts = {Sparse("500x", 4, 0.023), Sparse("1000x", 8, 0.023), Sparse("2000x", 16, 0.023)};
  if (flags.references) texts.insert(texts.begin(), std::begin(kReferences), std::end(kReferences));
  std::vector<Variant> variants;
  for (const std::string& text : texts) {
    ASSIGN_OR_RETURN(variants.emplace_back(), ParseVariant(local.job, text));
  }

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
      std::cerr << absl::StrFormat("%s, seed %d: %s, %.0fx, %.1f s\n", variant.name,
                                   local.job.seed(), MetricsText(run.metrics()),
                                   TimesFewerBytes(run), run.train_seconds());
    }
  }
  return Report(variants, flags.references ? std::size(kReferences) : 0, flags.plot);
}

}  // namespace tandem
