#include "server/coordinator/job/summary.h"

#include <algorithm>
#include <cmath>

#include "common/config/language_model.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "common/schema/objective.h"

namespace tandem {

void Summarize(const Job& job, const Plan& plan, JobStatus& status) {
  double steps = 0;
  double seconds = 0;
  double waited = 0;
  double loss = 0;
  int with_loss = 0;
  for (const WorkerStatus& worker : status.workers()) {
    steps += static_cast<double>(worker.steps());
    seconds += worker.train_seconds();
    waited += worker.wait_seconds();
    loss += worker.train_loss();
    if (worker.train_loss() != 0) ++with_loss;
    status.set_train_seconds(std::max(status.train_seconds(), worker.train_seconds()));
    status.set_bytes_pushed(status.bytes_pushed() + worker.bytes_pushed());
    status.set_bytes_pulled(status.bytes_pulled() + worker.bytes_pulled());
    status.set_closing_bytes(status.closing_bytes() + worker.closing_bytes());
  }
  for (WorkerStatus& worker : *status.mutable_workers())
    worker.set_share(static_cast<double>(worker.steps()) / std::max(steps, 1.0));
  // Reports are of different ages, and the newest knows most.
  const WorkerStatus& newest =
      *std::ranges::max_element(status.workers(), {}, &WorkerStatus::rounds);
  if (newest.rounds() >= status.rounds()) {
    status.set_rounds(newest.rounds());
    status.set_examples(newest.job_examples());
  }
  const auto examples = static_cast<double>(status.examples());
  status.set_steps(examples / static_cast<double>(ExamplesPerStep(job)));
  status.set_total_examples(plan.steps() * ExamplesPerStep(job));
  status.set_train_loss(loss / std::max(with_loss, 1));
  *status.mutable_metrics() = newest.metrics();
  status.clear_target_reached();
  if (job.stop().has_target()) {
    status.set_target_reached(
        Objective(plan.schema()).Reached(newest.metrics(), job.stop().target()));
  }
  // The count in a stored model may be newer than the shards' reports.
  int64_t rows = 0;
  for (const ShardStatus& shard : status.shards()) rows += shard.table().rows();
  status.set_table_rows(std::max(status.table_rows(), rows));
  status.set_parameters(ParameterCount(plan.layout()) +
                        status.table_rows() * plan.layout().table().width());
  status.set_dense_bytes(2 * sizeof(float) * static_cast<double>(status.parameters()) * examples /
                         job.batch_size());
  if (seconds <= 0 || examples <= 0) return;

  status.set_wait_fraction(waited / seconds);
  status.set_examples_per_second(examples / status.train_seconds());
  if (IsLanguageModel(job.model()))
    status.set_tokens_per_second(status.examples_per_second() * ContextOf(job.model()));
  double left = job.stop().has_seconds() ? job.stop().seconds() - status.train_seconds() : INFINITY;
  if (plan.steps() > 0) {
    left = std::min(left, (static_cast<double>(status.total_examples()) - examples) /
                              status.examples_per_second());
  }
  if (std::isfinite(left)) status.set_seconds_left(std::max(left, 0.0));
}

}  // namespace tandem
