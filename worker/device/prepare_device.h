// Sets a device up for one of the zoo's models.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "kernels/ops/tensor.h"
#include "proto/job.pb.h"
#include "worker/data/dataset.h"

namespace tandem {

// Returns the type of the model's activations. A GPU must first agree with the reference on the ops
// that the model uses, which loads the libraries for those and no others. So must any device at a
// lower precision; if it does not, this logs why, and it computes in fp32.
absl::StatusOr<ops::DType> PrepareDevice(Device& device, const ModelConfig& config, DataShape shape,
                                         Job::Precision precision);

}  // namespace tandem
