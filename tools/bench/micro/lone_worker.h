// A worker with no cluster: the same steps, and no synchronisation at all.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ctl/local_job.h"
#include "worker/learner/learner.h"
#include "worker/sync/table/local_rows.h"

namespace tandem {

class LoneWorker {
 public:
  static absl::StatusOr<LoneWorker> Create(const LocalJob& local, int rank, Device* device);

  // Takes the next steps of a job of `total_steps`, and returns the seconds that they took.
  absl::StatusOr<double> Run(int64_t steps, int64_t total_steps);

  const Learner& learner() const { return *learner_; }

 private:
  // Null without a table.
  std::unique_ptr<LocalRows> rows_;
  std::unique_ptr<Learner> learner_;
  int64_t steps_ = 0;
};

double Median(std::vector<double> values);

}  // namespace tandem
