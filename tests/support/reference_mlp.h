// An oracle: the MLP and AdamW in double precision and scalar loops, sharing no arithmetic with the
// product.
#pragma once

#include <vector>

#include "proto/job.pb.h"
#include "worker/data/dataset.h"

namespace tandem {

class ReferenceMlp {
 public:
  // Starts from the job's first weights.
  ReferenceMlp(const Job& job, JobData data);

  // One AdamW step on the mean gradient of all the workers' next batches, clipped as the job says.
  // Returns the gradient's norm.
  double Step();
  // Adds the example's gradient to `gradient` if that is not null. Returns its loss.
  double Loss(const Dataset& dataset, int64_t index, std::vector<double>* gradient) const;

  std::vector<double> weights;

 private:
  Job job_;
  JobData data_;
  std::vector<int> widths_;
  std::vector<double> mean_;
  std::vector<double> variance_;
  int steps_ = 0;
};

}  // namespace tandem
