// Ways to bring a public file onto this machine. None needs root.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/base/file.h"

namespace tandem {

// Of at most 1 GiB.
absl::Status Download(const std::string& url, const Path& path);

// Unpacks the package from the machine's apt sources into `folder`, without installing it.
absl::Status UnpackDebianPackage(const std::string& package, const Path& folder);

// Checks the file's contents, after decompression if it is gzip.
absl::Status CheckSha256(const Path& path, std::string_view expected);

}  // namespace tandem
