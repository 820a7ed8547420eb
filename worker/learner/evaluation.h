// One worker's test of a model, on its share of the test data. One thread calls it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/placement/plan.h"
#include "proto/data.pb.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"
#include "worker/sync/table/row_source.h"

namespace tandem {

class Evaluation {
 public:
  virtual ~Evaluation() = default;

  // For a model with a table. `source` must outlive all later calls.
  virtual void SetSource(RowSource* source) = 0;
  // Drops any unfinished test. The next ones are of that share.
  virtual void Restart(Turn share) = 0;
  // How many batches a test passes through the model.
  virtual int64_t passes() const = 0;
  // While rows are awaited it returns nothing, and the next call goes on from there.
  virtual absl::StatusOr<std::optional<EvalPartial>> Run(ParameterView& view) = 0;
};

// The one that the job's data calls for. It takes its buffers from `arena`, whose status the caller
// checks. `model` must outlive it.
std::unique_ptr<Evaluation> NewEvaluation(const Job& job, const JobData& data, Model* model,
                                          Arena& arena);

}  // namespace tandem
