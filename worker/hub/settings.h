// The environment variables that configure access to the Hugging Face hub, read as the Python
// library huggingface_hub reads them.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace tandem::hf {

struct Settings {
  static absl::StatusOr<Settings> FromEnvironment();

  std::string endpoint;  // Without a slash at its end.
  std::string token;     // Empty if there is none. Never put it into a message.
  Path cache;            // Absolute.
  bool offline = false;
  double metadata_timeout = 10;  // Seconds for a HEAD request.
  double stall_timeout = 10;     // Seconds for which a download may receive nothing.
};

}  // namespace tandem::hf
