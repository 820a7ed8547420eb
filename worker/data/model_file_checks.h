// Checks a job's model against a safetensors file, for the settings that the shapes of the tensors
// cannot show. A file that Tandem did not write is foreign: it has no card, and its settings come
// from a config.json beside it, as Hugging Face's transformers and timm write one.
#pragma once

#include "absl/status/status.h"
#include "common/base/roots.h"
#include "common/checkpoint/safetensors.h"
#include "proto/job.pb.h"
#include "proto/schema.pb.h"

namespace tandem {

// An error if `job`'s model would compute something other than the file's model did, or if neither
// the file nor the job settles that. `schema` is of the job's data. config.json must lie in
// `roots`.
absl::Status CheckModelFile(const SafetensorsFile& file, const Job& job, const Schema& schema,
                            const Roots& roots);

// For a foreign file that is used with no training, which would adapt it to Tandem's inputs: an
// error if the data's own `schema` would scale the inputs or the label otherwise than its trainer.
absl::Status CheckForeignInputs(const SafetensorsFile& file, const Schema& schema);

}  // namespace tandem
