// Enforces the annotations of proto/options.proto on any config message.
#pragma once

#include <optional>
#include <string>

#include "common/base/file.h"
#include "google/protobuf/message.h"

namespace tandem {

// What is wrong with a config, as in {"optimizer.learning_rate", "must be above 0"}.
struct Problem {
  std::string field;
  std::string message;
};

// Finds the first number that is out of its range or not finite, string that is not printable
// UTF-8, or field that this release does not know.
std::optional<Problem> CheckFields(const google::protobuf::Message& message);

// Makes relative paths start at `base`. With `defaults`, an absent path's default does too.
void ResolvePaths(google::protobuf::Message& message, const Path& base, bool defaults);

}  // namespace tandem
