// JSON Lines: one JSON object on each line, whose "text" is a document.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace tandem {

// Whether the file starts as JSON of any layout does. False for a file that cannot be read as text.
bool LooksLikeJson(const Path& path, const std::string& encoding);

// The error for a line that is not one whole JSON object.
absl::Status NotAnObject(std::string_view line);

// The document under `key` on one line of a file. Its own lines, the last one included, end in LF.
// A blank line gives an empty document.
absl::StatusOr<std::string> ParseDocument(std::string_view line, const std::string& key);

}  // namespace tandem
