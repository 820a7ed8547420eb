// Turns a job's clicks into what a ranking is trained and tested on.
#pragma once

#include "absl/status/status.h"
#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/data/scan.h"

namespace tandem {

// Completes `data`, which has its schema and shape. With a null `test`, the latest clicks of
// `train` are held out. An example is a user with a clicked item, and then with each of the items
// that its noise draws as negatives.
absl::Status BindClicks(const Job& job, const Scan& train, const Scan* test, JobData& data);

}  // namespace tandem
