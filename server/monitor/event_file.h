// A file of scalars that TensorBoard reads.
#pragma once

#include "absl/status/status.h"
#include "common/base/file.h"
#include "server/monitor/history.h"

namespace tandem {

// Appends the point, and makes the file and its folder if need be.
absl::Status AppendEvent(const Path& file, const History::Point& point);

}  // namespace tandem
