// JSON from users' files.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/base/status.h"
#include "nlohmann/json.hpp"
#include "worker/hub/model_folder.h"

namespace tandem {

using OrderedJson = nlohmann::ordered_json;

// Copying and printing a value recurse.
inline constexpr int kDeepestJson = 100;

// Gives a discarded value for text that is not JSON, or nests deeper than that.
inline OrderedJson ParseJson(std::string_view text) {
  bool too_deep = false;
  const auto keep = [&](int depth, OrderedJson::parse_event_t, OrderedJson&) {
    too_deep = too_deep || depth > kDeepestJson;
    return !too_deep;
  };
  OrderedJson value = OrderedJson::parse(text, keep, /*allow_exceptions=*/false);
  return too_deep ? OrderedJson(OrderedJson::value_t::discarded) : value;
}

// The object in one of a model's files, or an empty one if the model lacks that file.
inline absl::StatusOr<OrderedJson> ReadJsonObject(const ModelFolder& folder,
                                                  const std::string& file) {
  ASSIGN_OR_RETURN(const std::optional<Path> path, folder.Find(file));
  if (!path.has_value()) return OrderedJson::object();
  ASSIGN_OR_RETURN(const std::string text, ReadFile(*path));
  OrderedJson object = ParseJson(text);
  if (!object.is_object()) return Invalid(path->string(), " is not a valid JSON object");
  return object;
}

}  // namespace tandem
