#include "worker/tokenizer/normalizer.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "worker/tokenizer/unicode.h"

namespace tandem::tokenization {
namespace {

constexpr size_t kMaxPrependBytes = 64;

}  // namespace

absl::StatusOr<Replacement> Replacement::Parse(const JsonField& step) {
  const JsonField pattern = step["pattern"];
  if (!pattern["Regex"].is_null()) return pattern.Unsupported("Regex", "String");
  ASSIGN_OR_RETURN(const std::string_view from, pattern["String"].String());
  if (from.empty()) return pattern.Error("an empty pattern is not supported");
  ASSIGN_OR_RETURN(const std::string_view to, step["content"].String());
  return Replacement{std::string(from), std::string(to)};
}

std::string Replacement::Apply(std::string_view text) const {
  return absl::StrReplaceAll(text, {{from, to}});
}

double Replacement::growth() const {
  return std::max(1.0, static_cast<double>(to.size()) / static_cast<double>(from.size()));
}

absl::StatusOr<Normalizer> Normalizer::Parse(const JsonField& field) {
  Normalizer normalizer;
  double growth = 1;
  ASSIGN_OR_RETURN(const std::vector<JsonField> steps, field.Steps("normalizers"));
  for (const JsonField& step : steps) {
    ASSIGN_OR_RETURN(const std::string_view type, step["type"].String());
    if (type == "NFC" || type == "NFKC") {
      normalizer.steps_.push_back({.kind = type == "NFC" ? Kind::kNfc : Kind::kNfkc});
    } else if (type == "Prepend") {
      ASSIGN_OR_RETURN(const std::string_view prefix, step["prepend"].String());
      if (prefix.size() > kMaxPrependBytes) {
        return step.Error("a prefix of over ", kMaxPrependBytes, " bytes is not supported");
      }
      normalizer.steps_.push_back({.kind = Kind::kPrepend, .prefix = std::string(prefix)});
    } else if (type == "Replace") {
      ASSIGN_OR_RETURN(const Replacement replacement, Replacement::Parse(step));
      growth *= replacement.growth();
      normalizer.steps_.push_back({.kind = Kind::kReplace, .replacement = replacement});
    } else {
      return step.Unsupported(type, "NFC, NFKC, Prepend, Replace and Sequence");
    }
  }
  if (growth > kMaxReplacementGrowth) {
    return field.Error("Replace may make a text at most ", kMaxReplacementGrowth, " times as long");
  }
  return normalizer;
}

std::string_view Normalizer::Apply(std::string_view text, std::string& storage) const {
  for (const Step& step : steps_) {
    if (text.empty()) break;
    switch (step.kind) {
      case Kind::kNfc:
      case Kind::kNfkc:
        storage = ToComposedForm(text, /*compatibility=*/step.kind == Kind::kNfkc);
        break;
      case Kind::kPrepend:
        storage = absl::StrCat(step.prefix, text);
        break;
      case Kind::kReplace:
        storage = step.replacement.Apply(text);
        break;
    }
    text = storage;
  }
  return text;
}

}  // namespace tandem::tokenization
