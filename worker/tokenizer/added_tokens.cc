#include "worker/tokenizer/added_tokens.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "worker/tokenizer/unicode.h"

namespace tandem::tokenization {
namespace {

constexpr size_t kMaxAddedTokenBytes = 1024;

absl::StatusOr<AddedToken> ParseAddedToken(const JsonField& field, const Normalizer& normalizer) {
  AddedToken token{};
  ASSIGN_OR_RETURN(token.id, field["id"].TokenId());
  ASSIGN_OR_RETURN(token.content, field["content"].String());
  ASSIGN_OR_RETURN(token.special, field["special"].Bool(false));
  ASSIGN_OR_RETURN(token.normalized, field["normalized"].Bool(!token.special));
  ASSIGN_OR_RETURN(token.lstrip, field["lstrip"].Bool(false));
  ASSIGN_OR_RETURN(token.rstrip, field["rstrip"].Bool(false));
  ASSIGN_OR_RETURN(const bool single_word, field["single_word"].Bool(false));
  if (single_word) return field.Error("single_word is not supported");
  std::string storage;
  token.pattern = token.normalized ? normalizer.Apply(token.content, storage) : token.content;
  if (token.pattern.empty() || token.pattern.size() > kMaxAddedTokenBytes) {
    return field["content"].Error("must have from 1 to ", kMaxAddedTokenBytes, " bytes");
  }
  return token;
}

}  // namespace

absl::StatusOr<std::vector<AddedToken>> ParseAddedTokens(const JsonField& field,
                                                         const Vocabulary& vocabulary,
                                                         const Normalizer& normalizer) {
  std::vector<AddedToken> tokens;
  if (field.is_null()) return tokens;
  ASSIGN_OR_RETURN(const std::vector<JsonField> elements, field.Elements());
  absl::flat_hash_set<int32_t> model_ids;
  for (const auto& [content, id] : vocabulary) model_ids.insert(id);
  absl::flat_hash_set<std::string> contents;
  auto next_id = static_cast<int32_t>(vocabulary.size());
  for (const JsonField& element : elements) {
    ASSIGN_OR_RETURN(AddedToken token, ParseAddedToken(element, normalizer));
    if (!contents.insert(token.content).second) {
      return element.Error(Excerpt(token.content), " is listed twice");
    }
    // The tokenizers library numbers added tokens itself, whatever ids the file states. Where the
    // two disagree, nothing tells which of them the model was trained with.
    const auto known = vocabulary.find(token.content);
    const int32_t id = known == vocabulary.end() ? next_id++ : known->second;
    if (token.id != id) {
      return element.Error(Excerpt(token.content), " has the id ", token.id, ", but gets ", id,
                           " from vocab and the order of added_tokens; correct the id");
    }
    if (known == vocabulary.end() && model_ids.contains(id)) {
      return element.Error("another token in vocab has the id ", id);
    }
    tokens.push_back(std::move(token));
  }
  return tokens;
}

absl::Status AddedTokenMatcher::Add(const AddedToken& token) {
  size_t node = 0;
  for (const char byte : token.pattern) {
    node = children_.try_emplace({node, byte}, children_.size() + 1).first->second;
  }
  if (!token_at_node_.try_emplace(node, token).second) {
    return Invalid("added_tokens: two tokens are both normalized to ", Excerpt(token.pattern));
  }
  starts_a_token_[static_cast<uint8_t>(token.pattern[0])] = true;
  return absl::OkStatus();
}

const AddedToken* AddedTokenMatcher::LongestPrefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  size_t node = 0;
  for (const char byte : text) {
    const auto child = children_.find({node, byte});
    if (child == children_.end()) break;
    node = child->second;
    const auto token = token_at_node_.find(node);
    if (token != token_at_node_.end()) longest = &token->second;
  }
  return longest;
}

absl::Status AddedTokenMatcher::Split(
    std::string_view text, std::vector<int32_t>& ids,
    absl::FunctionRef<absl::Status(std::string_view)> take) const {
  size_t done = 0;        // The end of the last token, with any space that the token took.
  size_t spaces_end = 0;  // How far `rstrip` has looked, so that no space is scanned twice.
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token =
        starts_a_token_[static_cast<uint8_t>(text[at])] ? LongestPrefix(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    std::string_view before = text.substr(done, std::max(at, done) - done);
    if (token->lstrip) before.remove_suffix(TrailingSpaceBytes(before));
    if (!before.empty()) RETURN_IF_ERROR(take(before));
    // As in the tokenizers library, the search goes on within the space that `rstrip` takes.
    at += token->pattern.size();
    size_t end = at;
    if (token->rstrip) {
      if (spaces_end < at) spaces_end = at + LeadingSpaceBytes(text.substr(at));
      end = spaces_end;
    }
    // `lstrip` cannot reach back before `done`, so a token within that space may be left empty.
    if (!token->lstrip || end > done) ids.push_back(token->id);
    done = end;
  }
  return done < text.size() ? take(text.substr(done)) : absl::OkStatus();
}

}  // namespace tandem::tokenization
