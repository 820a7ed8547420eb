// The throwaway credentials of a cluster that `run` or `launch` has started. They keep all other
// users of the machine out, and are removed with the object.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace tandem {

class RunCredentials {
 public:
  // Replaces `folder` with a private one that has credentials for the roles `server`, `worker` and
  // `guest`. The authority's key is not kept.
  static absl::StatusOr<std::unique_ptr<RunCredentials>> Create(const Path& folder);
  RunCredentials(const RunCredentials&) = delete;
  RunCredentials& operator=(const RunCredentials&) = delete;
  ~RunCredentials();

  Path ForRole(const std::string& role) const { return folder_ / role; }
  // Links the guest's credentials from the user's cache, so that commands need only the address.
  void Publish(const std::string& coordinator);

 private:
  explicit RunCredentials(Path folder) : folder_(std::move(folder)) {}

  const Path folder_;
  Path link_;
};

}  // namespace tandem
