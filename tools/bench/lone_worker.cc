#include "tools/bench/lone_worker.h"

#include <algorithm>

#include "common/base/clock.h"
#include "common/base/status.h"

namespace tandem {

absl::StatusOr<LoneWorker> LoneWorker::Create(const LocalJob& local, int rank, Device* device) {
  LoneWorker worker;
  ASSIGN_OR_RETURN(worker.learner_, Learner::Create(local.job, rank, local.data, device));
  return worker;
}

absl::StatusOr<double> LoneWorker::Run(int64_t steps, int64_t total_steps) {
  const double start = Now();
  for (const int64_t end = steps_ + steps; steps_ < end; ++steps_) {
    RETURN_IF_ERROR(learner_->ComputeGradient());
    learner_->ApplyGradient(static_cast<double>(steps_), total_steps);
  }
  RETURN_IF_ERROR(learner_->device().Synchronize());
  return Now() - start;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace tandem
