#include "worker/pretrained/text_encoder.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "xxhash.h"

namespace tandem {
namespace {

// Adds the text of each setting such as eos_token, which is a string or an object that has it.
void AddSpecialTokens(const OrderedJson& config, OrderedJson& tokens) {
  for (const auto& [key, value] : config.items()) {
    const OrderedJson& text = value.contains("content") ? value["content"] : value;
    if (key.ends_with("_token") && text.is_string()) tokens[key] = text;
  }
}

absl::StatusOr<std::string> ReadChatTemplate(const ModelFolder& folder, const OrderedJson& config) {
  ASSIGN_OR_RETURN(const std::optional<Path> file, folder.Find("chat_template.jinja"));
  if (file.has_value()) return ReadFile(*file);
  OrderedJson source = config.value("chat_template", OrderedJson());
  // It may be a list of named templates.
  for (const OrderedJson& named : source.is_array() ? OrderedJson(source) : OrderedJson()) {
    if (named.contains("name") && named["name"] == "default" && named.contains("template"))
      source = named["template"];
  }
  return source.is_string() ? source.get<std::string>() : "";
}

}  // namespace

absl::StatusOr<std::shared_ptr<const TextEncoder>> TextEncoder::Open(const ModelFolder& folder) {
  std::shared_ptr<TextEncoder> encoder(new TextEncoder);
  encoder->name_ = folder.name();
  ASSIGN_OR_RETURN(const Path path, folder.Get("tokenizer.json"));
  ASSIGN_OR_RETURN(std::string json, ReadFile(path, kLargestTokenizer));
  absl::StatusOr<std::unique_ptr<const Tokenizer>> tokenizer = Tokenizer::Parse(json);
  RETURN_IF_ERROR(WithContext(folder.name() + "/tokenizer.json", tokenizer.status()));
  encoder->tokenizer_ = *std::move(tokenizer);

  ASSIGN_OR_RETURN(const OrderedJson map, ReadJsonObject(folder, "special_tokens_map.json"));
  ASSIGN_OR_RETURN(const OrderedJson config, ReadJsonObject(folder, "tokenizer_config.json"));
  OrderedJson special_tokens = OrderedJson::object();
  AddSpecialTokens(map, special_tokens);
  AddSpecialTokens(config, special_tokens);
  RETURN_IF_ERROR(encoder->ReadStopTokens(folder, special_tokens));

  ASSIGN_OR_RETURN(const std::string source, ReadChatTemplate(folder, config));
  std::erase_if(json, absl::ascii_isspace);
  absl::StrAppend(&json, source, encoder->EndOfText().value_or(-1));
  encoder->digest_ = XXH3_64bits(json.data(), json.size());
  if (source.empty()) {
    encoder->chat_ = Invalid(
        "there is none. Start from a model that was tuned for chat, whose name often ends in "
        "-Instruct; or train all the weights, and name such a model as data.tokenizer");
  } else {
    encoder->chat_ = ChatTemplate::Parse(source, std::move(special_tokens));
  }
  return encoder;
}

absl::Status TextEncoder::ReadStopTokens(const ModelFolder& folder,
                                         const OrderedJson& special_tokens) {
  if (special_tokens.contains("eos_token")) {
    if (const auto id = tokenizer_->IdOf(special_tokens["eos_token"].get<std::string>()))
      stop_tokens_.push_back(*id);
  }
  for (const char* file : {"generation_config.json", "config.json"}) {
    ASSIGN_OR_RETURN(const OrderedJson config, ReadJsonObject(folder, file));
    // A lone number iterates as a list of one.
    const OrderedJson ids = config.value("eos_token_id", OrderedJson());
    for (const OrderedJson& id : ids) {
      if (id.is_number_unsigned() && id < tokenizer_->size()) stop_tokens_.push_back(id);
    }
    if (!ids.is_null()) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<int32_t> TextEncoder::EndOfText() const {
  if (!stop_tokens_.empty()) return stop_tokens_.front();
  return Invalid(name_, " names no token to end a document; set eos_token in its ",
                 "tokenizer_config.json");
}

absl::StatusOr<std::string> TextEncoder::RenderChat(const OrderedJson& messages,
                                                    const OrderedJson& tools,
                                                    bool add_generation_prompt) const {
  absl::StatusOr<std::string> text = chat_.status().ok()
                                         ? (*chat_)->Render(messages, tools, add_generation_prompt)
                                         : chat_.status();
  if (text.ok()) return text;
  return WithContext("the chat template of " + name_, text.status());
}

}  // namespace tandem
