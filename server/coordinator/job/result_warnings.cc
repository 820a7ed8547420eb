#include "server/coordinator/job/result_warnings.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/schema/schema.h"

namespace tandem {
namespace {

// The constant is the labels' mean, or an equal probability for each class, token or item.
bool IsWorseThanAConstant(const Metrics& metrics, const Schema& schema) {
  if (metrics.has_rmse()) return metrics.rmse() > schema.label().deviation();
  if (metrics.has_recall()) {
    const int item = schema.clicks().item();
    const int items =
        item >= 0 && item < schema.columns_size() ? schema.columns(item).values_size() : 0;
    return metrics.top() < items && metrics.recall() * items < metrics.top();
  }
  const int classes =
      std::max({2, schema.label().values_size(), schema.alphabet_size(), schema.vocabulary()});
  return metrics.loss() > std::log(classes);
}

void AddWarning(JobRun& run, const std::string& text) {
  const std::string earlier(
      run.record().warning_kind() == JobRecord::LASTING ? run.record().status().warning() : "");
  // A coordinator that takes the job over comes here again.
  if (absl::StrContains(earlier, text)) return;
  run.SetWarning(earlier.empty() ? text : absl::StrCat(earlier, ". Also, ", text));
  run.Note(text);
}

}  // namespace

void WarnOfDoubtfulResult(JobRun& run) {
  const JobStatus status = run.Status();
  if (IsWorseThanAConstant(status.metrics(), run.schema())) {
    AddWarning(run,
               absl::StrCat("the model does worse on the test data than a constant; try a lower ",
                            run.plan().layout().has_table()
                                ? "table.learning_rate, fewer epochs or less staleness"
                                : "optimizer.learning_rate, or another number of steps"));
  }
  if (const std::string cut =
          DescribeCutExamples(run.schema(), run.job().model().llama().context());
      !cut.empty()) {
    AddWarning(run, cut);
  }
  for (const WorkerStatus& worker : status.workers()) {
    if (worker.clipped_updates() == 0) continue;
    AddWarning(run, absl::StrCat("worker ", worker.name(), " had ", worker.clipped_updates(),
                                 " update(s) clipped, for being far larger than the others'"));
  }
}

}  // namespace tandem
