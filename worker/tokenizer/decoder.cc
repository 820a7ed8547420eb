#include "worker/tokenizer/decoder.h"

#include <optional>

#include "worker/tokenizer/byte_tokens.h"
#include "worker/tokenizer/pre_tokenizer.h"

namespace tandem::tokenization {

absl::StatusOr<Decoder> Decoder::Parse(const JsonField& field) {
  Decoder decoder;
  // With no decoder, the tokenizers library puts a space between tokens.
  decoder.space_separated_ = decoder.strips_first_space_ = field.is_null();
  ASSIGN_OR_RETURN(const std::vector<JsonField> steps, field.Steps("decoders"));
  Stage stage = Stage::kTokens;
  for (const JsonField& step : steps) RETURN_IF_ERROR(decoder.AddStep(step, stage));
  double growth = 1;
  for (const Replacement& replacement : decoder.replacements_) growth *= replacement.growth();
  if (growth > kMaxReplacementGrowth) {
    return field.Error("Replace may make a text at most ", kMaxReplacementGrowth, " times as long");
  }
  return decoder;
}

absl::Status Decoder::AddStep(const JsonField& step, Stage& stage) {
  ASSIGN_OR_RETURN(const std::string_view type, step["type"].String());
  bool in_order = stage == Stage::kTokens;
  if (type == "Replace") {
    ASSIGN_OR_RETURN(replacements_.emplace_back(), Replacement::Parse(step));
  } else if (type == "Metaspace") {
    ASSIGN_OR_RETURN(const Metaspace metaspace, Metaspace::Parse(step));
    replacements_.push_back({metaspace.replacement, " "});
    in_order = in_order && !strips_first_space_;
    strips_first_space_ = metaspace.prepend != Metaspace::Prepend::kNever;
  } else if (type == "ByteFallback") {
    byte_fallback_ = true;
    stage = Stage::kCharacters;
  } else if (type == "ByteLevel") {
    byte_level_ = true;
    stage = Stage::kText;
  } else if (type == "Fuse") {
    in_order = true;
    stage = Stage::kText;
  } else if (type == "Strip") {
    ASSIGN_OR_RETURN(const std::string_view content, step["content"].String());
    ASSIGN_OR_RETURN(const int32_t start, step["start"].TokenId());
    ASSIGN_OR_RETURN(const int32_t stop, step["stop"].TokenId());
    if (content != " " || start != 1 || stop != 0) {
      return step.Error("Strip is supported only for one space at the start");
    }
    in_order = stage == Stage::kText && !strips_first_space_;
    strips_first_space_ = true;
  } else {
    return step.Unsupported(
        type, "ByteLevel, Metaspace, Replace, ByteFallback, Fuse, Strip and Sequence");
  }
  if (in_order) return absl::OkStatus();
  return step.Error(type,
                    " is not supported at this place; the order is Replace or Metaspace, "
                    "ByteFallback or ByteLevel, Fuse, Strip");
}

std::string Decoder::Spell(std::string_view token) const {
  if (space_separated_) return absl::StrCat(" ", token);
  std::string text(token);
  for (const Replacement& replacement : replacements_) text = replacement.Apply(text);
  if (byte_level_) return FromByteLevel(text).value_or(text);
  if (byte_fallback_) {
    if (const std::optional<char> byte = FromFallbackToken(text)) return std::string(1, *byte);
  }
  return text;
}

}  // namespace tandem::tokenization
