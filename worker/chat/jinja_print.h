// Turns values into text, as Python's str() and json.dumps() do.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "worker/chat/jinja_value.h"

namespace tandem::jinja {

// The options of json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<size_t> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};

// Both stop with an error once `out` is over the limit on size.
absl::Status AppendText(const Value& value, std::string& out);
absl::Status AppendJson(const Value& value, const JsonStyle& style, std::string& out);

}  // namespace tandem::jinja
