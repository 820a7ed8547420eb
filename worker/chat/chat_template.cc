#include "worker/chat/chat_template.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "common/base/status.h"
#include "worker/chat/jinja_evaluator.h"
#include "worker/chat/jinja_parser.h"
#include "worker/chat/jinja_text.h"
#include "worker/chat/jinja_value.h"

namespace tandem {
namespace {

using jinja::Kind;
using jinja::Value;

absl::StatusOr<Value> ToValue(const nlohmann::ordered_json& json, int depth = 0) {
  RETURN_IF_ERROR(jinja::CheckDepth(depth));
  if (json.is_null()) return Value(Kind::kNone);
  if (json.is_boolean()) return Value::Bool(json.get<bool>());
  if (json.is_number_float()) return Value::Float(json.get<double>());
  if (json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
    return Invalid("integers of 2^63 or more are not supported");
  }
  if (json.is_number()) return Value::Int(json.get<int64_t>());
  if (json.is_string()) {
    const auto& text = json.get_ref<const std::string&>();
    RETURN_IF_ERROR(jinja::CheckSize(text.size()));
    if (!jinja::IsUtf8(text)) return Invalid("a string is not valid UTF-8");
    return Value::Text(text);
  }
  if (json.is_array()) {
    std::vector<Value> items;
    for (const auto& item : json) {
      ASSIGN_OR_RETURN(items.emplace_back(), ToValue(item, depth + 1));
    }
    return Value::Sequence(Kind::kList, std::move(items));
  }
  if (!json.is_object()) return Invalid("a ", json.type_name(), " value is not JSON");
  Value::Members members;
  for (const auto& [key, member] : json.items()) {
    if (!jinja::IsUtf8(key)) return Invalid("a key is not valid UTF-8");
    ASSIGN_OR_RETURN(members.emplace_back(key, Value()).second, ToValue(member, depth + 1));
  }
  return Value::Mapping(Kind::kDict, members);
}

bool IsArrayOfObjects(const nlohmann::ordered_json& json) {
  return json.is_array() &&
         std::ranges::all_of(json, [](const auto& item) { return item.is_object(); });
}

// transformers drops a message's null members, and offers its reasoning under the two names that
// templates look for.
absl::StatusOr<Value> NormalizeMessage(const Value& message) {
  Value::Members members;
  for (const Value& key : message.items()) {
    const Value& member = *message.Member(key.text());
    if (!member.Is(Kind::kNone)) members.emplace_back(key.text(), member);
  }
  for (const std::string_view name : {"reasoning_content", "thinking", "reasoning"}) {
    const Value* reasoning = message.Member(name);
    if (reasoning == nullptr || reasoning->Is(Kind::kNone)) continue;
    members.emplace(members.begin(), "thinking", *reasoning);
    members.emplace_back("reasoning_content", *reasoning);
    break;
  }
  return Value::Mapping(Kind::kDict, members);
}

absl::StatusOr<Value> ToConversation(const nlohmann::ordered_json& messages) {
  if (!IsArrayOfObjects(messages) || messages.empty())
    return Invalid("expected an array of one or more objects");
  ASSIGN_OR_RETURN(const Value given, ToValue(messages));
  std::vector<Value> conversation;
  for (const Value& message : given.items()) {
    ASSIGN_OR_RETURN(conversation.emplace_back(), NormalizeMessage(message));
  }
  return Value::Sequence(Kind::kList, std::move(conversation));
}

template <typename T>
absl::StatusOr<T> InContext(std::string_view context, absl::StatusOr<T> result) {
  if (!result.ok()) return WithContext(context, result.status());
  return result;
}

}  // namespace

struct ChatTemplate::Parsed {
  jinja::Node root;
  Value::Members variables;
};

ChatTemplate::ChatTemplate(std::unique_ptr<const Parsed> parsed) : parsed_(std::move(parsed)) {}

ChatTemplate::~ChatTemplate() = default;

absl::StatusOr<std::unique_ptr<const ChatTemplate>> ChatTemplate::Parse(
    // NOLINTNEXTLINE(performance-unnecessary-value-param)
    std::string_view source, nlohmann::ordered_json variables) {
  if (!variables.is_object() && !variables.is_null())
    return Invalid("chat template variables: expected an object");
  auto parsed = std::make_unique<Parsed>();
  ASSIGN_OR_RETURN(parsed->root, InContext("chat template", jinja::ParseTemplate(source)));
  ASSIGN_OR_RETURN(const Value dict, InContext("chat template variables", ToValue(variables)));
  parsed->variables.emplace_back("documents", Value(Kind::kNone));
  for (const Value& key : dict.items())
    parsed->variables.emplace_back(key.text(), *dict.Member(key.text()));
  return absl::WrapUnique<const ChatTemplate>(new ChatTemplate(std::move(parsed)));
}

absl::StatusOr<std::string> ChatTemplate::Render(const nlohmann::ordered_json& messages,
                                                 const nlohmann::ordered_json& tools,
                                                 bool add_generation_prompt) const {
  if (!tools.is_null() && !IsArrayOfObjects(tools))
    return Invalid("tools: expected an array of objects");
  ASSIGN_OR_RETURN(Value conversation, InContext("messages", ToConversation(messages)));
  ASSIGN_OR_RETURN(Value tool_list, InContext("tools", ToValue(tools)));
  Value::Members variables = parsed_->variables;
  variables.emplace_back("messages", std::move(conversation));
  variables.emplace_back("tools", std::move(tool_list));
  variables.emplace_back("add_generation_prompt", Value::Bool(add_generation_prompt));
  return InContext("chat template", jinja::RenderTemplate(parsed_->root, variables));
}

}  // namespace tandem
