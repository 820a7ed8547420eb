// Messages as JSON for programs.
#pragma once

#include <string>

#include "google/protobuf/json/json.h"
#include "google/protobuf/message.h"

namespace tandem {

// With the schema's field names, every field, and numbers as numbers.
inline std::string Json(const google::protobuf::Message& message, bool one_line = false) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = !one_line;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  google::protobuf::json::MessageToJsonString(message, &json, options).IgnoreError();
  return one_line ? json + "\n" : json;
}

}  // namespace tandem
