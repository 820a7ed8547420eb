// The filters, tests, methods and functions that templates may use.
#pragma once

#include <array>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "worker/chat/jinja_value.h"

namespace tandem::jinja {

// The value that a filter, test or method applies to comes first. One value for each parameter
// follows, of Kind::kOmitted where the call gives none.
using Arguments = absl::Span<const Value>;

struct Builtin {
  std::string_view category;  // "filter", "test", "method" or "function".
  std::string_view name;
  absl::StatusOr<Value> (*call)(Arguments arguments);
  // The parameters' names, of which the first `required` must be given. "/" is a parameter that
  // can only be given by position.
  std::array<std::string_view, 4> parameters = {};
  size_t required = 0;
  // Whether the time that a call takes is independent of what its lists and dicts hold.
  bool shallow = false;
};

// Null if there is no such built-in. namespace() takes any keywords, and the parser handles it.
const Builtin* FindBuiltin(std::string_view category, std::string_view name);

}  // namespace tandem::jinja
