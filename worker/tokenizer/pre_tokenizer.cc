#include "worker/tokenizer/pre_tokenizer.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "worker/tokenizer/unicode.h"

namespace tandem::tokenization {
namespace {

using WordSink = PreTokenizer::WordSink;

// GPT-2's words, which ByteLevel implies without stating.
constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

absl::StatusOr<Regex> ParseSplit(const JsonField& step) {
  // `invert` makes no difference to Isolated, which keeps both the matches and the gaps.
  ASSIGN_OR_RETURN(const std::string_view behavior, step["behavior"].String());
  if (behavior != "Isolated") return step["behavior"].Unsupported(behavior, "Isolated");
  const bool literal = !step["pattern"]["String"].is_null();
  const JsonField field = step["pattern"][literal ? "String" : "Regex"];
  ASSIGN_OR_RETURN(const std::string_view pattern, field.String());
  absl::StatusOr<Regex> regex = Regex::Compile(pattern, literal);
  if (!regex.ok()) return field.Error(regex.status().message());
  return regex;
}

absl::Status SplitAtMatches(const Regex& regex, std::string_view text, Regex::Scratch& scratch,
                            WordSink take) {
  for (size_t at = 0; at < text.size();) {
    ASSIGN_OR_RETURN(const Regex::Match match, regex.Find(text, at, scratch));
    if (match.start > at) RETURN_IF_ERROR(take(text.substr(at, match.start - at)));
    RETURN_IF_ERROR(take(text.substr(match.start, match.end - match.start)));
    at = match.end;
  }
  return absl::OkStatus();
}

absl::Status SplitAtDigits(bool individual, std::string_view text, WordSink take) {
  size_t start = 0;
  bool after_digit = false;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = FirstCharacter(text.substr(at));
    const bool digit = IsNumeric(code);
    if (digit != after_digit || (digit && individual)) {
      RETURN_IF_ERROR(take(text.substr(start, at - start)));
      start = at;
    }
    after_digit = digit;
    at += size;
  }
  return take(text.substr(start));
}

absl::Status SplitAtSpaces(const Metaspace& metaspace, std::string_view text, bool at_start,
                           WordSink take) {
  std::string marked = absl::StrReplaceAll(text, {{" ", metaspace.replacement}});
  const bool prepend = metaspace.prepend == Metaspace::Prepend::kAlways ||
                       (metaspace.prepend == Metaspace::Prepend::kFirst && at_start);
  if (prepend && !marked.starts_with(metaspace.replacement)) {
    marked.insert(0, metaspace.replacement);
  }
  if (!metaspace.split) return take(marked);
  for (std::string_view rest = marked; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(metaspace.replacement, 1));
    RETURN_IF_ERROR(take(word));
    rest.remove_prefix(word.size());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Metaspace> Metaspace::Parse(const JsonField& step) {
  ASSIGN_OR_RETURN(const std::string_view replacement, step["replacement"].Character());
  ASSIGN_OR_RETURN(const bool split, step["split"].Bool(true));
  // Older files have `add_prefix_space` in place of `prepend_scheme`.
  ASSIGN_OR_RETURN(const bool add_prefix_space, step["add_prefix_space"].Bool(true));
  ASSIGN_OR_RETURN(const std::string_view scheme,
                   step["prepend_scheme"].String(add_prefix_space ? "always" : "never"));
  Metaspace metaspace{std::string(replacement), Prepend::kNever, split};
  if (scheme == "never") return metaspace;
  if (scheme != "always" && scheme != "first") {
    return step["prepend_scheme"].Unsupported(scheme, "always, first and never");
  }
  if (!add_prefix_space) return step.Error("add_prefix_space contradicts prepend_scheme");
  metaspace.prepend = scheme == "first" ? Prepend::kFirst : Prepend::kAlways;
  return metaspace;
}

absl::StatusOr<PreTokenizer> PreTokenizer::Parse(const JsonField& field, bool has_normalizer) {
  PreTokenizer pre_tokenizer;
  ASSIGN_OR_RETURN(const std::vector<JsonField> steps, field.Steps("pretokenizers"));
  for (const JsonField& step : steps) RETURN_IF_ERROR(pre_tokenizer.AddStep(step, has_normalizer));
  return pre_tokenizer;
}

absl::Status PreTokenizer::AddStep(const JsonField& step, bool has_normalizer) {
  ASSIGN_OR_RETURN(const std::string_view type, step["type"].String());
  if (byte_level_) return step.Error(Excerpt(type), " after ByteLevel is not supported");
  if (type == "ByteLevel") {
    byte_level_ = true;
    ASSIGN_OR_RETURN(const bool add_prefix_space, step["add_prefix_space"].Bool());
    ASSIGN_OR_RETURN(const bool use_regex, step["use_regex"].Bool(true));
    if (add_prefix_space) steps_.emplace_back(PrefixSpace{});
    if (use_regex) {
      ASSIGN_OR_RETURN(Regex regex, Regex::Compile(kByteLevelPattern));
      steps_.emplace_back(std::move(regex));
    }
  } else if (type == "Split") {
    ASSIGN_OR_RETURN(Regex regex, ParseSplit(step));
    steps_.emplace_back(std::move(regex));
  } else if (type == "Digits") {
    ASSIGN_OR_RETURN(const bool individual, step["individual_digits"].Bool());
    steps_.emplace_back(Digits{individual});
  } else if (type == "Metaspace") {
    ASSIGN_OR_RETURN(Metaspace metaspace, Metaspace::Parse(step));
    // The tokenizers library finds the first piece by its offset in the original text, which is not
    // tracked here through steps that rewrite the text.
    const bool rewritten = has_normalizer || std::ranges::any_of(steps_, [](const Step& earlier) {
                             return std::holds_alternative<Metaspace>(earlier);
                           });
    if (metaspace.prepend == Metaspace::Prepend::kFirst && rewritten) {
      return step.Error(
          "prepend_scheme \"first\" after a normalizer or another Metaspace is not supported");
    }
    steps_.emplace_back(std::move(metaspace));
  } else {
    return step.Unsupported(type, "ByteLevel, Split, Digits, Metaspace and Sequence");
  }
  return absl::OkStatus();
}

absl::Status PreTokenizer::Split(std::string_view text, bool at_start, Regex::Scratch& scratch,
                                 WordSink take) const {
  return SplitFrom(0, text, at_start, scratch, take);
}

absl::Status PreTokenizer::SplitFrom(size_t index, std::string_view text, bool at_start,
                                     Regex::Scratch& scratch, WordSink take) const {
  if (text.empty()) return absl::OkStatus();
  if (index == steps_.size()) return take(text);
  const auto next = [&](std::string_view piece) {
    return SplitFrom(index + 1, piece, at_start && piece.data() == text.data(), scratch, take);
  };
  const Step& step = steps_[index];
  if (const auto* regex = std::get_if<Regex>(&step)) {
    return SplitAtMatches(*regex, text, scratch, next);
  }
  if (const auto* digits = std::get_if<Digits>(&step)) {
    return SplitAtDigits(digits->individual, text, next);
  }
  if (const auto* metaspace = std::get_if<Metaspace>(&step)) {
    return SplitAtSpaces(*metaspace, text, at_start, next);
  }
  return text.starts_with(' ') ? next(text) : next(absl::StrCat(" ", text));
}

}  // namespace tandem::tokenization
