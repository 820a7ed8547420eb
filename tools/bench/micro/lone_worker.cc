#include "tools/bench/micro/lone_worker.h"

#include <algorithm>

#include "common/base/clock.h"
#include "common/base/status.h"

namespace tandem {

absl::StatusOr<LoneWorker> LoneWorker::Create(const LocalJob& local, int rank, Device* device) {
  LoneWorker worker;
  ASSIGN_OR_RETURN(worker.learner_, Learner::Create(local.job, rank, local.data, device));
  if (const Layout& layout = worker.learner_->layout(); layout.has_table()) {
    ASSIGN_OR_RETURN(Table table, Table::Create(local.job, layout.table(),
                                                PlannedSteps(local.job, local.data.train->size())));
    worker.rows_ = std::make_unique<LocalRows>(std::move(table));
    worker.learner_->UseRows(worker.rows_.get());
  }
  return worker;
}

absl::StatusOr<double> LoneWorker::Run(int64_t steps, int64_t total_steps) {
  const double start = Now();
  for (const int64_t end = steps_ + steps; steps_ < end; ++steps_) {
    RETURN_IF_ERROR(learner_->Ready().status());
    RETURN_IF_ERROR(learner_->ComputeGradient(static_cast<double>(steps_)));
    RETURN_IF_ERROR(learner_->ApplyGradient(static_cast<double>(steps_), total_steps));
  }
  RETURN_IF_ERROR(learner_->device().Synchronize());
  return Now() - start;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace tandem
