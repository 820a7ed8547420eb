// From a path or a glob to a Scan, by whichever reader the files need.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/formats/detect.h"
#include "worker/data/list_files.h"
#include "worker/data/scan.h"

namespace tandem {

struct ScanOptions {
  DataConfig config;
  Wanted wanted = Wanted::kAnything;
  // See ScanRequest.
  const Schema* known = nullptr;
  bool needs_labels = true;
  bool labels_may_be_empty = false;
  std::function<bool()> cancelled;
  Roots roots;
  const TextEncoder* encoder = nullptr;
  int context = 0;
  std::vector<std::string> keep;
  bool keep_user = false;
  // Without `known`: those of the stored job that goes on, or null for the newest.
  const Schema* reading_rules = nullptr;
  // See ScanRequest.
  int part = 0;
  int parts = 0;
};

// `labels` may be empty. Data with no rows is an error.
absl::StatusOr<std::shared_ptr<const Scan>> ScanFiles(const Path& examples, const Path& labels,
                                                      const ScanOptions& options);

// A hash of the parsed values. It does not depend on how the files were saved, on the names of the
// columns, on those that are left out, on the spelling of numeric classes, or on the first LIBSVM
// index.
absl::StatusOr<uint64_t> Digest(const Scan& scan);

}  // namespace tandem
