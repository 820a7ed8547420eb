// DeepFM with one hidden layer, trained in one process by plain SGD. It is scalar and fp64, sums
// over all pairs as the paper does, and takes its gradients by finite differences.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "proto/job.pb.h"
#include "proto/plan.pb.h"
#include "worker/data/dataset.h"

namespace tandem {

class ReferenceDeepFm {
 public:
  // It draws the same first values as the job does. `data` must outlive it.
  ReferenceDeepFm(const Job& job, const Layout& layout, const JobData& data);

  // Each step takes the batches of all the job's workers as one.
  void Train();
  // Without the penalty.
  double Loss(const Example& example);

  std::vector<double> weights;
  std::map<uint64_t, std::vector<double>> rows;

 private:
  double Logit(const Example& example);

  Job job_;
  Layout layout_;
  const JobData* data_;
};

}  // namespace tandem
