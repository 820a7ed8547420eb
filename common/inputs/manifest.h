// The rules for an upload's manifest. The sender, the coordinator and workers each apply them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/uploads.pb.h"

namespace tandem {

// A manifest travels in one message. This is room for about 130,000 files.
inline constexpr size_t kLargestManifest = 15 << 20;
// The folders above a file.
inline constexpr int kDeepestFile = 32;

// The name must be text that stays within its folder, and not that of a daemon's private key.
absl::Status CheckUploadName(std::string_view name);
// An error unless every file could be written under one folder. It does not look at the hashes.
absl::Status CheckNamesAndSizes(const UploadManifest& manifest);
// Checks all that, and the form of the hashes.
absl::StatusOr<UploadManifest> ParseManifest(std::string_view bytes);

// What the files count as against a limit. A small one counts as the block of a disk that it takes.
int64_t CountedBytes(const UploadManifest& manifest);
// An error, which names the setting, if `bytes` are too many for one upload.
absl::Status CheckUploadSize(int64_t bytes, const UploadLimits& limits);

int64_t GibToBytes(double gib);
// As in "1.5 GiB".
std::string BinarySizeText(int64_t bytes);

}  // namespace tandem
