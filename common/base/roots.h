// The places under which a job may read or write.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace tandem {

class Roots {
 public:
  // Allows every place.
  Roots() = default;
  // Absolute folders, and s3://BUCKET/PREFIX.
  explicit Roots(std::vector<std::string> roots) : roots_(std::move(roots)) {}

  // PermissionDenied unless `place` lies under a root once its symbolic links are followed. The
  // error does not tell whether it exists, nor where a link leads.
  absl::Status Check(const std::string& place) const;

  bool allow_all() const { return !roots_.has_value(); }

 private:
  std::optional<std::vector<std::string>> roots_;
};

}  // namespace tandem
