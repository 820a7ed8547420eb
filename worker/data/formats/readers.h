// One reader for each format. Each adds the request's files to `scan`, and sets its schema.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "worker/data/scan.h"

namespace tandem {

// A Scan keeps each token in 16 bits.
inline constexpr int kLargestVocabulary = 1 << 16;

// IDX or NumPy, as scan.format says.
absl::Status ReadArrays(const ScanRequest& request, Scan& scan);
absl::Status ReadCifar(const ScanRequest& request, Scan& scan);
absl::Status ReadImages(const ScanRequest& request, Scan& scan);
absl::Status ReadLibsvm(const ScanRequest& request, Scan& scan);
// These two read a table, or ratings if scan.format says so.
absl::Status ReadCsv(const ScanRequest& request, Scan& scan);
absl::Status ReadParquet(const ScanRequest& request, Scan& scan);
absl::Status ReadCriteo(const ScanRequest& request, Scan& scan);
// Plain text, JSON Lines or Parquet, as scan.format says.
absl::Status ReadText(const ScanRequest& request, Scan& scan);
absl::Status ReadTokenIds(const ScanRequest& request, Scan& scan);

// The name of the file beside an array that holds its labels, if the array's name tells it.
std::optional<std::string> LabelsNameFor(const std::string& examples);
// Whether a folder of images takes a file with this name, and whether it passes over a file or a
// folder with that one.
bool IsPictureName(const Path& file);
bool IsHiddenFromImages(const std::string& name);

// The label bytes before each image of a file that starts with `head`: 1 for CIFAR-10 and 2 for
// CIFAR-100. Nothing if it is neither.
std::optional<int> CifarLabelBytes(std::string_view head);
// Whether the line starts as a LIBSVM row with features does.
bool LooksLikeLibsvm(std::string_view line);
bool LooksLikeCriteo(std::string_view line);
// Whether ReadCriteo made it.
bool IsCriteo(const Schema& schema);

}  // namespace tandem
