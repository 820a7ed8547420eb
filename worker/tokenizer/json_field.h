// Typed access to the values of a tokenizer.json, with errors that name the field.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/status.h"
#include "nlohmann/json_fwd.hpp"

namespace tandem::tokenization {

// Refuses JSON that nests more than 32 levels deep.
absl::StatusOr<nlohmann::json> ParseJson(std::string_view text);

// Nothing unless `value` is a whole number from 0 to 2^24 - 1.
std::optional<int32_t> AsTokenId(const nlohmann::json& value);

// Text from the file, shortened, escaped and quoted for a message.
std::string Excerpt(std::string_view text);

// A value and its path in a document, which must outlive the field and the strings that it returns.
// A missing value counts as null.
class JsonField {
 public:
  JsonField(const nlohmann::json& value, std::string path)
      : value_(&value), path_(std::move(path)) {}

  JsonField operator[](std::string_view key) const;
  const nlohmann::json& value() const { return *value_; }
  bool is_null() const;

  // A null gives `fallback`, or an error if there is no fallback.
  absl::StatusOr<bool> Bool(std::optional<bool> fallback = {}) const;
  absl::StatusOr<std::string_view> String(std::optional<std::string_view> fallback = {}) const;
  absl::StatusOr<std::string_view> Character() const;
  absl::StatusOr<int32_t> TokenId() const;
  absl::StatusOr<std::vector<JsonField>> Elements() const;

  // The steps of a stage such as the normalizer, in order: none for a null, and those under `key`
  // for a Sequence. Refuses more than 32.
  absl::StatusOr<std::vector<JsonField>> Steps(std::string_view key) const;

  template <typename... Parts>
  absl::Status Error(const Parts&... parts) const {
    return Invalid(path_, ": ", parts...);
  }
  // The error for a name that is not one of those in the list `supported`.
  absl::Status Unsupported(std::string_view name, std::string_view supported) const;

 private:
  absl::Status Expected(std::string_view what) const;

  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace tandem::tokenization
