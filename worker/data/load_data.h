// From a job's `data` to its examples, in two steps: workers first read their files, and then, once
// the coordinator has joined their schemas, turn the rows into examples.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/data/scan.h"

namespace tandem {

// One worker's files.
struct Source {
  std::shared_ptr<const Scan> train;
  // Null if part of `train` is to be held out.
  std::shared_ptr<const Scan> test;
  Schema schema;
  // Equal wherever the same data is read.
  uint64_t digest = 0;
  // As in JobData.
  std::shared_ptr<const SafetensorsFile> init;
  std::optional<ModelConfig> model;
};

struct SourceOptions {
  // Where relative paths start.
  Path root;
  int rank = 0;
  std::function<bool()> cancelled;
  // A named data set is public, and may lie anywhere.
  Roots roots;
  // Those of the stored job that goes on, or null for the newest.
  const Schema* reading_rules = nullptr;
};

// A named data set is fetched if it is not on the machine. What the readers decided is logged.
// A job that starts from the whole of one of Tandem's models reads its data by that model's schema.
absl::StatusOr<Source> ReadSource(const Job& job, const SourceOptions& options);
absl::StatusOr<JobData> BindSource(const Job& job, const Source& source, const Schema& schema);

// Both steps, in one process. Of partitioned data it reads every part, and returns the first.
absl::StatusOr<JobData> LoadData(const Job& job, const Path& root,
                                 const Schema* reading_rules = nullptr);

}  // namespace tandem
