#include "worker/tokenizer/json_field.h"

#include "absl/strings/escaping.h"
#include "nlohmann/json.hpp"
#include "worker/tokenizer/unicode.h"

namespace tandem::tokenization {
namespace {

constexpr int kMaxJsonDepth = 32;
constexpr size_t kMaxSteps = 32;
constexpr uint64_t kTokenIdLimit = 1 << 24;
constexpr size_t kExcerptBytes = 60;

bool NestsTooDeep(std::string_view json) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (json[i] == '\\') ++i;
    } else if (json[i] == '[' || json[i] == '{') {
      if (++depth > kMaxJsonDepth) return true;
    } else if (json[i] == ']' || json[i] == '}') {
      --depth;
    }
  }
  return false;
}

}  // namespace

absl::StatusOr<nlohmann::json> ParseJson(std::string_view text) {
  if (NestsTooDeep(text)) return Invalid("the JSON nests over ", kMaxJsonDepth, " levels deep");
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    return Invalid("not valid JSON at byte ", error.byte, " of ", text.size(),
                   "; if the file is cut short or damaged, fetch it again");
  } catch (const nlohmann::json::out_of_range&) {
    return Invalid("the JSON has a number too large for a double");
  }
}

std::optional<int32_t> AsTokenId(const nlohmann::json& value) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() >= kTokenIdLimit) return std::nullopt;
  return value.get<int32_t>();
}

std::string Excerpt(std::string_view text) {
  std::string_view head = text.substr(0, kExcerptBytes);
  head = head.substr(0, ValidUtf8Prefix(head));
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(head), head == text ? "\"" : "...\"");
}

JsonField JsonField::operator[](std::string_view key) const {
  static const nlohmann::json missing;
  const auto found = value_->find(key);
  return JsonField(found == value_->end() ? missing : *found,
                   absl::StrCat(path_, path_.empty() ? "" : ".", absl::Utf8SafeCHexEscape(key)));
}

bool JsonField::is_null() const { return value_->is_null(); }

absl::StatusOr<bool> JsonField::Bool(std::optional<bool> fallback) const {
  if (is_null() && fallback) return *fallback;
  if (!value_->is_boolean()) return Expected("true or false");
  return value_->get<bool>();
}

absl::StatusOr<std::string_view> JsonField::String(std::optional<std::string_view> fallback) const {
  if (is_null() && fallback) return *fallback;
  if (!value_->is_string()) return Expected("a string");
  return value_->get_ref<const std::string&>();
}

absl::StatusOr<std::string_view> JsonField::Character() const {
  ASSIGN_OR_RETURN(const std::string_view text, String());
  if (text.empty() || FirstCharacter(text).size != text.size()) return Expected("one character");
  return text;
}

absl::StatusOr<int32_t> JsonField::TokenId() const {
  if (const std::optional<int32_t> id = AsTokenId(*value_)) return *id;
  return Expected("a whole number from 0 to 2^24 - 1");
}

absl::StatusOr<std::vector<JsonField>> JsonField::Elements() const {
  if (!value_->is_array()) return Expected("an array");
  std::vector<JsonField> elements;
  for (const nlohmann::json& element : *value_) {
    elements.emplace_back(element, absl::StrCat(path_, "[", elements.size(), "]"));
  }
  return elements;
}

absl::StatusOr<std::vector<JsonField>> JsonField::Steps(std::string_view key) const {
  std::vector<JsonField> steps;
  if (is_null()) return steps;
  ASSIGN_OR_RETURN(const std::string_view type, (*this)["type"].String());
  if (type != "Sequence") return std::vector<JsonField>{*this};
  ASSIGN_OR_RETURN(const std::vector<JsonField> elements, (*this)[key].Elements());
  for (const JsonField& element : elements) {
    ASSIGN_OR_RETURN(const std::vector<JsonField> inner, element.Steps(key));
    steps.insert(steps.end(), inner.begin(), inner.end());
    if (steps.size() > kMaxSteps) return Error("over ", kMaxSteps, " steps are not supported");
  }
  return steps;
}

absl::Status JsonField::Unsupported(std::string_view name, std::string_view supported) const {
  return Error(Excerpt(name), " is not supported, only ", supported);
}

absl::Status JsonField::Expected(std::string_view what) const {
  return Error(is_null() ? "is missing, and " : "", "must be ", what);
}

}  // namespace tandem::tokenization
