// One reader for each format. Each adds the request's files to `scan`, and sets its schema.
#pragma once

#include <optional>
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
// Or ratings, as scan.format says.
absl::Status ReadCsv(const ScanRequest& request, Scan& scan);
absl::Status ReadCriteo(const ScanRequest& request, Scan& scan);
// Plain text or JSON Lines, as scan.format says.
absl::Status ReadText(const ScanRequest& request, Scan& scan);
absl::Status ReadTokenIds(const ScanRequest& request, Scan& scan);

// The label bytes before each image of a file that starts with `head`: 1 for CIFAR-10 and 2 for
// CIFAR-100. Nothing if it is neither.
std::optional<int> CifarLabelBytes(std::string_view head);
// Whether the line starts as a LIBSVM row with features does.
bool LooksLikeLibsvm(std::string_view line);
bool LooksLikeCriteo(std::string_view line);
// Whether ReadCriteo made it.
bool IsCriteo(const Schema& schema);

}  // namespace tandem
