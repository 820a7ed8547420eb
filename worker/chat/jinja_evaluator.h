// Runs a parsed template, within the limits on steps, work and output.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "worker/chat/jinja_parser.h"
#include "worker/chat/jinja_value.h"

namespace tandem::jinja {

// Of two `variables` with one name, the later counts. Errors name the line. Threads may share
// `root` and the values.
absl::StatusOr<std::string> RenderTemplate(const Node& root, const Value::Members& variables);

}  // namespace tandem::jinja
