#include "worker/data/formats/json_lines.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "nlohmann/json.hpp"
#include "worker/data/formats/line_reader.h"
#include "worker/data/formats/table_columns.h"

namespace tandem {
namespace {

using Json = nlohmann::json;

constexpr size_t kFirstLineBytes = 1 << 16;

// Whether `text` is one JSON value, or the start of one.
bool IsJsonPrefix(const std::string& text) {
  try {
    return !Json::parse(text).is_discarded();
  } catch (const Json::parse_error& error) {
    return error.byte > text.size();
  } catch (const Json::out_of_range&) {
    return true;  // The syntax is JSON's, with a number too large for a double.
  }
}

absl::Status NoText(const Json& object, const std::string& key) {
  if (object.contains("messages") || object.contains("prompt") || object.contains("completion")) {
    return Invalid(
        "prompts, completions and messages need model.llama with a tokenizer, as in "
        "configs/jobs/fine_tune.txtpb; otherwise join each example into one string under the key "
        "\"text\"");
  }
  std::vector<std::string> keys;
  for (const auto& item : object.items()) keys.push_back(item.key());
  return Invalid("this object has no ", Quoted(key), keys.empty() ? "" : ", only ", Listed(keys),
                 "; put each document under the key \"text\", with one object on each line, or "
                 "name its key with data.text_column");
}

}  // namespace

absl::Status NotAnObject(std::string_view line) {
  if (line.starts_with('[')) {
    return Invalid(
        "this is a JSON array, and JSON Lines has one object on each line; convert the file with "
        "`jq -c '.[]'`");
  }
  if (line.starts_with('{') && IsJsonPrefix(std::string(line))) {
    return Invalid(
        "the JSON object does not end on this line; if the file is cut short, mend it, and if it "
        "is pretty-printed, put each object on one line with `jq -c .`");
  }
  return Invalid(Quoted(line), " is not one valid JSON object; correct the line");
}

bool LooksLikeJson(const Path& path, const std::string& encoding) {
  absl::StatusOr<LineReader> lines = LineReader::Open(path, encoding);
  if (!lines.ok()) return false;
  std::string head;
  int filled = 0;
  int objects = 0;
  for (std::string_view line; head.size() < kFirstLineBytes && lines->Next(line);) {
    line = absl::StripAsciiWhitespace(line);
    if (line.empty()) continue;
    if (++filled == 1 && (line.starts_with("{\"") || (line[0] == '[' && Json::accept(line))))
      return true;
    if (line[0] == '{' && Json::accept(line)) ++objects;
    absl::StrAppend(&head, line, "\n");
  }
  // The count finds JSON Lines below a title. The other tests find pretty-printed JSON.
  return 2 * objects > filled || head.starts_with("{\n\"") ||
         ((head.starts_with('{') || head.starts_with('[')) && IsJsonPrefix(head));
}

absl::StatusOr<std::string> ParseDocument(std::string_view line, const std::string& key) {
  line = absl::StripAsciiWhitespace(line);
  if (line.empty()) return "";
  const Json object = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) return NotAnObject(line);
  const auto text = object.find(key);
  if (text == object.end()) return NoText(object, key);
  if (!text->is_string()) {
    return Invalid(Quoted(key), " is a JSON ", text->type_name(),
                   " and must be a string; correct or remove the line");
  }
  std::string document =
      absl::StrReplaceAll(text->get_ref<const std::string&>(), {{"\r\n", "\n"}, {"\r", "\n"}});
  if (!document.empty() && !document.ends_with('\n')) document += '\n';
  return document;
}

}  // namespace tandem
