// From a job's `data` to examples in memory.
#pragma once

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "proto/job.pb.h"
#include "worker/data/dataset.h"

namespace tandem {

// Relative paths start at `data_root`. A named data set is fetched if it is not on the machine.
absl::StatusOr<JobData> LoadData(const Job& job, const Path& data_root);

}  // namespace tandem
