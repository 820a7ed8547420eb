#include "worker/tokenizer/post_processor.h"

#include <optional>
#include <string_view>

namespace tandem::tokenization {
namespace {

constexpr size_t kMaxTemplateIds = 1024;

absl::StatusOr<PostProcessor> ParseTemplate(const JsonField& step, int32_t id_limit) {
  PostProcessor result;
  int texts = 0;
  ASSIGN_OR_RETURN(const std::vector<JsonField> pieces, step["single"].Elements());
  for (const JsonField& piece : pieces) {
    if (!piece["Sequence"].is_null()) {
      ASSIGN_OR_RETURN(const std::string_view name, piece["Sequence"]["id"].String());
      if (name != "A") return piece.Unsupported(name, "the sequence A");
      ++texts;
      continue;
    }
    ASSIGN_OR_RETURN(const std::string_view name, piece["SpecialToken"]["id"].String());
    ASSIGN_OR_RETURN(const auto ids, step["special_tokens"][name]["ids"].Elements());
    for (const JsonField& field : ids) {
      ASSIGN_OR_RETURN(const int32_t id, field.TokenId());
      if (id >= id_limit) return field.Error("no token has the id ", id);
      (texts == 0 ? result.before : result.after).push_back(id);
    }
    if (result.before.size() + result.after.size() > kMaxTemplateIds) {
      return step["single"].Error("over ", kMaxTemplateIds, " special tokens are not supported");
    }
  }
  if (texts != 1) return step["single"].Error("must have the sequence A exactly once");
  return result;
}

}  // namespace

absl::StatusOr<PostProcessor> PostProcessor::Parse(const JsonField& field, int32_t id_limit) {
  std::optional<PostProcessor> result;
  ASSIGN_OR_RETURN(const std::vector<JsonField> steps, field.Steps("processors"));
  for (const JsonField& step : steps) {
    ASSIGN_OR_RETURN(const std::string_view type, step["type"].String());
    if (type == "ByteLevel") continue;  // ByteLevel changes the tokens' offsets, and no id.
    if (type != "TemplateProcessing") {
      return step.Unsupported(type, "ByteLevel, TemplateProcessing and Sequence");
    }
    if (result) return step.Error("a second TemplateProcessing is not supported");
    ASSIGN_OR_RETURN(result, ParseTemplate(step, id_limit));
  }
  return result.value_or(PostProcessor{});
}

}  // namespace tandem::tokenization
