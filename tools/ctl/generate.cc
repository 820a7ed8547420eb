#include "tools/ctl/generate.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "utf8_validity.h"
#include "worker/data/utf8.h"
#include "worker/pretrained/text_encoder.h"

namespace tandem {
namespace {

absl::StatusOr<std::vector<int32_t>> Tokenize(const Schema& schema, std::string_view text) {
  std::vector<int32_t> tokens;
  if (schema.tokens() == Schema::IDS) {
    for (const std::string_view word :
         absl::StrSplit(text, absl::ByAnyChar(", \n"), absl::SkipEmpty())) {
      if (int32_t& id = tokens.emplace_back();
          !absl::SimpleAtoi(word, &id) || id < 0 || id >= schema.vocabulary()) {
        return Invalid("this model reads token ids, from 0 to ", schema.vocabulary() - 1,
                       ", and --prompt has ", Quoted(word));
      }
    }
  } else if (schema.tokens() == Schema::BYTES) {
    for (const char byte : text) tokens.push_back(static_cast<uint8_t>(byte));
  } else {
    while (!text.empty()) {
      const char32_t character = TakeCodePoint(text);
      const auto place = std::ranges::find(schema.alphabet(), character);
      if (place == schema.alphabet().end()) {
        return Invalid("--prompt has ", Quoted(ToUtf8(character)),
                       ", which is not in the model's alphabet");
      }
      tokens.push_back(static_cast<int32_t>(place - schema.alphabet().begin()));
    }
  }
  if (tokens.empty()) return Invalid("this model needs a --prompt of token ids");
  return tokens;
}

absl::StatusOr<std::vector<int32_t>> PromptOf(const StoredModel& model, const Flags& flags) {
  const TextEncoder* encoder = model.encoder.get();
  if (encoder == nullptr && flags.chat) return Invalid("--chat needs a model with a tokenizer");
  const std::string text = flags.prompt.empty() ? "\n" : flags.prompt;
  if (!utf8_range::IsStructurallyValid(text)) return Invalid("--prompt is not UTF-8");
  if (encoder == nullptr) return Tokenize(model.schema, text);
  if (!flags.chat) return encoder->tokenizer().Encode(text, /*add_special_tokens=*/true);
  ASSIGN_OR_RETURN(const std::string chat, encoder->RenderQuestion(flags.prompt));
  return encoder->tokenizer().Encode(chat, /*add_special_tokens=*/false);
}

std::string Spell(const StoredModel& model, int32_t token) {
  if (model.encoder != nullptr) return model.encoder->tokenizer().Spell(token);
  const Schema& schema = model.schema;
  if (schema.tokens() == Schema::IDS) return absl::StrCat(" ", token);
  return schema.tokens() == Schema::BYTES ? std::string(1, static_cast<char>(token))
                                          : ToUtf8(schema.alphabet(token));
}

int32_t Sample(std::vector<float> logits, double temperature, std::mt19937_64& random) {
  const auto likeliest = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<int32_t>(likeliest - logits.begin());
  const float largest = *likeliest;
  for (float& logit : logits) logit = static_cast<float>(std::exp((logit - largest) / temperature));
  return std::discrete_distribution<int32_t>(logits.begin(), logits.end())(random);
}

}  // namespace

absl::Status Generate(const StoredModel& model, const Flags& flags,
                      absl::FunctionRef<absl::Status(std::string_view)> write) {
  ASSIGN_OR_RETURN(std::vector<int32_t> tokens, PromptOf(model, flags));
  if (!flags.chat) RETURN_IF_ERROR(write(flags.prompt));
  std::mt19937_64 random(flags.seed);
  for (int i = 0; i < flags.length; ++i) {
    ASSIGN_OR_RETURN(std::vector<float> logits, model.predictor->NextLogits(tokens));
    tokens.push_back(Sample(std::move(logits), flags.temperature, random));
    if (model.encoder != nullptr &&
        std::ranges::count(model.encoder->stop_tokens(), tokens.back()) > 0)
      break;
    RETURN_IF_ERROR(write(Spell(model, tokens.back())));
  }
  return write("\n");
}

}  // namespace tandem
