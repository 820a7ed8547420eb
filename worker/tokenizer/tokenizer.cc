#include "worker/tokenizer/tokenizer.h"

#include <algorithm>
#include <mutex>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/base/status.h"
#include "nlohmann/json.hpp"
#include "worker/tokenizer/added_tokens.h"
#include "worker/tokenizer/bpe.h"
#include "worker/tokenizer/decoder.h"
#include "worker/tokenizer/json_field.h"
#include "worker/tokenizer/normalizer.h"
#include "worker/tokenizer/post_processor.h"
#include "worker/tokenizer/pre_tokenizer.h"
#include "worker/tokenizer/unicode.h"
#include "worker/tokenizer/word_cache.h"

namespace tandem {
namespace tokenization {

// What one call of Encode() changes. A later call reuses it, and so finds its words cached.
struct Workspace {
  Regex::Scratch regex;
  Bpe::Scratch bpe;
  WordCache cache;
};

// Has as many workspaces as there have been calls at one time. Thread-safe.
class WorkspacePool {
 public:
  std::unique_ptr<Workspace> Take() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::make_unique<Workspace>();
    std::unique_ptr<Workspace> workspace = std::move(idle_.back());
    idle_.pop_back();
    return workspace;
  }

  void Return(std::unique_ptr<Workspace> workspace) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(workspace));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace tokenization

struct Tokenizer::Stages {
  // After a longer text, the memory that its longest word may have needed is freed.
  static constexpr size_t kLongTextBytes = 1 << 18;

  absl::Status Parse(const tokenization::JsonField& root);
  absl::Status Encode(std::string_view text, tokenization::Workspace& workspace,
                      std::vector<int32_t>& ids) const;

  // In the order in which a text passes through them.
  tokenization::AddedTokenMatcher raw_tokens;
  tokenization::Normalizer normalizer;
  tokenization::AddedTokenMatcher normalized_tokens;
  tokenization::PreTokenizer pre_tokenizer;
  tokenization::Bpe model;
  tokenization::PostProcessor post_processor;
  tokenization::Decoder decoder;

  tokenization::Vocabulary added_ids;
  absl::flat_hash_set<int32_t> special_ids;
  absl::flat_hash_map<int32_t, std::string> token_of_id;
  int size = 0;

  mutable tokenization::WorkspacePool workspaces;
};

absl::Status Tokenizer::Stages::Parse(const tokenization::JsonField& root) {
  ASSIGN_OR_RETURN(normalizer, tokenization::Normalizer::Parse(root["normalizer"]));
  ASSIGN_OR_RETURN(pre_tokenizer,
                   tokenization::PreTokenizer::Parse(root["pre_tokenizer"], !normalizer.empty()));
  ASSIGN_OR_RETURN(model, tokenization::Bpe::Parse(root["model"], pre_tokenizer.byte_level()));
  for (const auto& [token, id] : model.vocabulary()) token_of_id[id] = token;
  ASSIGN_OR_RETURN(const std::vector<tokenization::AddedToken> added,
                   ParseAddedTokens(root["added_tokens"], model.vocabulary(), normalizer));
  for (const tokenization::AddedToken& token : added) {
    RETURN_IF_ERROR((token.normalized ? normalized_tokens : raw_tokens).Add(token));
    added_ids[token.content] = token.id;
    token_of_id[token.id] = token.pattern;
    if (token.special) special_ids.insert(token.id);
  }
  for (const auto& [id, token] : token_of_id) size = std::max(size, id + 1);
  ASSIGN_OR_RETURN(post_processor,
                   tokenization::PostProcessor::Parse(root["post_processor"], size));
  ASSIGN_OR_RETURN(decoder, tokenization::Decoder::Parse(root["decoder"]));
  return absl::OkStatus();
}

absl::Status Tokenizer::Stages::Encode(std::string_view text, tokenization::Workspace& workspace,
                                       std::vector<int32_t>& ids) const {
  const auto encode_word = [&](std::string_view word) {
    if (workspace.cache.AppendTo(word, ids)) return absl::OkStatus();
    const size_t start = ids.size();
    RETURN_IF_ERROR(model.Encode(word, workspace.bpe, ids));
    workspace.cache.Insert(word, std::span(ids).subspan(start));
    return absl::OkStatus();
  };
  std::string storage;
  return raw_tokens.Split(text, ids, [&](std::string_view raw) {
    return normalized_tokens.Split(
        normalizer.Apply(raw, storage), ids, [&](std::string_view piece) {
          // Only a pre-tokenizer with no normalizer before it asks, and then `piece` views `text`.
          const bool at_start = piece.data() == text.data();
          return pre_tokenizer.Split(piece, at_start, workspace.regex, encode_word);
        });
  });
}

absl::StatusOr<std::unique_ptr<const Tokenizer>> Tokenizer::Parse(std::string_view json) {
  ASSIGN_OR_RETURN(const nlohmann::json document, tokenization::ParseJson(json));
  const tokenization::JsonField root(document, "");
  // First, since the kind of model says more about an unsupported tokenizer than its other parts.
  RETURN_IF_ERROR(tokenization::Bpe::CheckSupported(root["model"]));
  auto stages = std::make_unique<Stages>();
  RETURN_IF_ERROR(stages->Parse(root));
  return std::unique_ptr<const Tokenizer>(new Tokenizer(std::move(stages)));
}

Tokenizer::Tokenizer(std::unique_ptr<const Stages> stages) : stages_(std::move(stages)) {}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text,
                                                       bool add_special_tokens) const {
  if (const size_t valid = tokenization::ValidUtf8Prefix(text); valid < text.size()) {
    return Invalid("the text is not valid UTF-8 at byte ", valid, "; convert it to UTF-8");
  }
  const tokenization::PostProcessor& around = stages_->post_processor;
  std::vector<int32_t> ids;
  ids.reserve(text.size() / 4 + 4);  // English has about four bytes to a token.
  if (add_special_tokens) ids.insert(ids.end(), around.before.begin(), around.before.end());
  std::unique_ptr<tokenization::Workspace> workspace = stages_->workspaces.Take();
  const absl::Status status = stages_->Encode(text, *workspace, ids);
  if (text.size() > Stages::kLongTextBytes) workspace->bpe = {};
  stages_->workspaces.Return(std::move(workspace));
  RETURN_IF_ERROR(status);
  if (add_special_tokens) ids.insert(ids.end(), around.after.begin(), around.after.end());
  return ids;
}

std::string Tokenizer::Spell(int32_t id) const {
  const auto found = stages_->token_of_id.find(id);
  return found == stages_->token_of_id.end() ? "" : stages_->decoder.Spell(found->second);
}

bool Tokenizer::strips_first_space() const { return stages_->decoder.strips_first_space(); }

std::optional<int32_t> Tokenizer::IdOf(std::string_view token) const {
  for (const tokenization::Vocabulary* ids : {&stages_->added_ids, &stages_->model.vocabulary()}) {
    if (const auto found = ids->find(token); found != ids->end()) return found->second;
  }
  return std::nullopt;
}

bool Tokenizer::IsSpecial(int32_t id) const { return stages_->special_ids.contains(id); }

int Tokenizer::size() const { return stages_->size; }

}  // namespace tandem
