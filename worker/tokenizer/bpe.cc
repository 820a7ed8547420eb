#include "worker/tokenizer/bpe.h"

#include <algorithm>
#include <functional>

#include "absl/container/flat_hash_set.h"
#include "nlohmann/json.hpp"
#include "worker/tokenizer/unicode.h"

namespace tandem::tokenization {
namespace {

// Keeps the index of a symbol within 32 bits.
constexpr size_t kMaxWordBytes = 1 << 29;

using TokenPair = std::pair<std::string_view, std::string_view>;

// A merge is written as "a b" or as ["a", "b"].
std::optional<TokenPair> AsTokenPair(const nlohmann::json& merge) {
  if (merge.is_string()) {
    const auto text = merge.get<std::string_view>();
    if (std::ranges::count(text, ' ') != 1) return std::nullopt;
    const size_t space = text.find(' ');
    return TokenPair(text.substr(0, space), text.substr(space + 1));
  }
  if (!merge.is_array() || merge.size() != 2 || !merge[0].is_string() || !merge[1].is_string()) {
    return std::nullopt;
  }
  return TokenPair(merge[0].get<std::string_view>(), merge[1].get<std::string_view>());
}

}  // namespace

absl::Status Bpe::CheckSupported(const JsonField& model) {
  if (!model.value().is_object()) return model.Error("must be an object");
  // Older files leave the type to be told from the fields.
  const std::string_view implied = model["vocab"].value().is_array()              ? "Unigram"
                                   : !model["max_input_chars_per_word"].is_null() ? "WordPiece"
                                                                                  : "BPE";
  ASSIGN_OR_RETURN(const std::string_view type, model["type"].String(implied));
  if (type != "BPE") return model.Unsupported(type, "BPE");
  if (const JsonField dropout = model["dropout"]; !dropout.is_null() && dropout.value() != 0) {
    return dropout.Error("BPE dropout is not supported; set it to null");
  }
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    ASSIGN_OR_RETURN(const std::string_view affix, model[key].String(""));
    if (!affix.empty()) return model[key].Unsupported(affix, "an empty one");
  }
  return absl::OkStatus();
}

absl::StatusOr<Bpe> Bpe::Parse(const JsonField& field, bool byte_level) {
  RETURN_IF_ERROR(CheckSupported(field));
  Bpe bpe;
  bpe.byte_level_ = byte_level;
  RETURN_IF_ERROR(bpe.ParseVocabulary(field["vocab"]));
  RETURN_IF_ERROR(bpe.ParseMerges(field["merges"]));
  ASSIGN_OR_RETURN(bpe.ignore_merges_, field["ignore_merges"].Bool(false));
  ASSIGN_OR_RETURN(bpe.fuse_unknown_, field["fuse_unk"].Bool(false));
  if (!field["unk_token"].is_null()) {
    ASSIGN_OR_RETURN(bpe.unknown_token_, field["unk_token"].String());
  }
  ASSIGN_OR_RETURN(const bool byte_fallback, field["byte_fallback"].Bool(false));
  for (int byte = 0; byte < 256; ++byte) {
    bpe.fallback_ids_[byte] = byte_fallback ? bpe.Find(ToFallbackToken(byte)) : kNone;
  }
  for (char32_t code = 0; code < kByteLevelAlphabetEnd; ++code) {
    std::string character;
    AppendUtf8(code, character);
    bpe.character_ids_[code] = bpe.Find(character);
  }
  return bpe;
}

absl::Status Bpe::ParseVocabulary(const JsonField& field) {
  if (!field.value().is_object()) return field.Error("must be an object of tokens and their ids");
  absl::flat_hash_set<int32_t> taken;
  vocabulary_.reserve(field.value().size());
  for (const auto& [token, value] : field.value().items()) {
    const std::optional<int32_t> id = AsTokenId(value);
    if (!id) return field[token].TokenId().status();
    if (!taken.insert(*id).second) return field.Error("two tokens have the id ", *id);
    vocabulary_.emplace(token, *id);
  }
  return absl::OkStatus();
}

absl::Status Bpe::ParseMerges(const JsonField& field) {
  if (!field.value().is_array()) return field.Error("must be an array");
  merges_.reserve(field.value().size());
  int32_t rank = 0;
  for (const nlohmann::json& merge : field.value()) {
    if (merge.is_string() && merge.get<std::string_view>().starts_with("#version")) continue;
    const std::optional<TokenPair> pair = AsTokenPair(merge);
    if (!pair) return field.Error("merge ", rank, R"( must be like "a b" or ["a", "b"])");
    const std::string joined = absl::StrCat(pair->first, pair->second);
    const std::array<std::string_view, 3> tokens = {pair->first, pair->second, joined};
    std::array<int32_t, 3> ids;
    for (size_t i = 0; i < tokens.size(); ++i) {
      ids[i] = Find(tokens[i]);
      if (ids[i] == kNone) {
        return field.Error("merge ", rank, " needs ", Excerpt(tokens[i]), ", which vocab lacks");
      }
    }
    merges_[{ids[0], ids[1]}] = {rank++, ids[2]};
  }
  return absl::OkStatus();
}

int32_t Bpe::Find(std::string_view token) const {
  const auto found = vocabulary_.find(token);
  return found == vocabulary_.end() ? kNone : found->second;
}

absl::Status Bpe::Encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const {
  if (word.size() > kMaxWordBytes) {
    return Invalid("the text has a word of over 512 MiB; split the text into documents");
  }
  if (byte_level_) {
    scratch.byte_level_word_.clear();
    AppendByteLevel(word, scratch.byte_level_word_);
    word = scratch.byte_level_word_;
  }
  if (const int32_t id = ignore_merges_ ? Find(word) : kNone; id != kNone) {
    ids.push_back(id);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(SplitCharacters(word, scratch));
  MergeSymbols(scratch);
  for (const Scratch::Symbol& symbol : scratch.symbols_) {
    if (symbol.id != kNone) ids.push_back(symbol.id);
  }
  return absl::OkStatus();
}

absl::Status Bpe::SplitCharacters(std::string_view word, Scratch& scratch) const {
  std::vector<Scratch::Symbol>& symbols = scratch.symbols_;
  symbols.clear();
  const auto add = [&](int32_t id) {
    const auto index = static_cast<int32_t>(symbols.size());
    symbols.push_back({.id = id, .previous = index - 1, .next = index + 1});
  };
  const auto fallback_id = [&](char byte) { return fallback_ids_[static_cast<uint8_t>(byte)]; };
  // An unknown token waits here for others to fuse with it. As in the tokenizers library, it stays
  // waiting while fallback bytes are added, and without an `unk_token` the character is dropped.
  int32_t unknown = kNone;
  while (!word.empty()) {
    const auto [code, size] = FirstCharacter(word);
    const std::string_view character = word.substr(0, size);
    word.remove_prefix(size);
    const int32_t id = code < character_ids_.size() ? character_ids_[code] : Find(character);
    if (id != kNone) {
      if (unknown != kNone) add(std::exchange(unknown, kNone));
      add(id);
    } else if (std::ranges::count(character, kNone, fallback_id) == 0) {
      for (const char byte : character) add(fallback_id(byte));
    } else if (unknown_token_) {
      if (unknown != kNone && !fuse_unknown_) add(unknown);
      unknown = Find(*unknown_token_);
      if (unknown == kNone) {
        return Invalid("the tokenizer's vocab lacks both ", Excerpt(character),
                       " and its unk_token ", Excerpt(*unknown_token_));
      }
    }
  }
  if (unknown != kNone) add(unknown);
  if (!symbols.empty()) symbols.back().next = kNone;
  return absl::OkStatus();
}

void Bpe::MergeSymbols(Scratch& scratch) const {
  std::vector<Scratch::Symbol>& symbols = scratch.symbols_;
  std::vector<uint64_t>& candidates = scratch.candidates_;
  const auto merge_at = [&](int32_t left) -> const Merge* {
    if (left == kNone || symbols[left].next == kNone) return nullptr;
    const auto found = merges_.find({symbols[left].id, symbols[symbols[left].next].id});
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto propose = [&](int32_t left) {
    if (const Merge* merge = merge_at(left)) {
      candidates.push_back(static_cast<uint64_t>(merge->rank) << 32 | static_cast<uint32_t>(left));
      std::ranges::push_heap(candidates, std::greater());
    }
  };
  for (int32_t left = 0; left + 1 < std::ssize(symbols); ++left) propose(left);
  while (!candidates.empty()) {
    std::ranges::pop_heap(candidates, std::greater());
    const auto rank = static_cast<int32_t>(candidates.back() >> 32);
    const auto left = static_cast<int32_t>(candidates.back());
    candidates.pop_back();
    // A candidate is stale if either of its symbols has merged with another since.
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;
    Scratch::Symbol& symbol = symbols[left];
    Scratch::Symbol& absorbed = symbols[symbol.next];
    symbol.id = merge->id;
    symbol.next = absorbed.next;
    absorbed = {.id = kNone, .previous = kNone, .next = kNone};
    if (symbol.next != kNone) symbols[symbol.next].previous = left;
    propose(symbol.previous);
    propose(left);
  }
}

}  // namespace tandem::tokenization
