#include "worker/data/formats/documents.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/schema/schema.h"
#include "worker/data/formats/json_lines.h"
#include "worker/data/formats/line_reader.h"
#include "worker/data/formats/objects.h"
#include "worker/data/formats/table_columns.h"
#include "worker/pretrained/text_encoder.h"

namespace tandem {
namespace {

// A plain file is tokenized in parts of about this size, each of whole lines.
constexpr size_t kTextAtOnce = 16 << 20;

constexpr std::array<std::string_view, 6> kRoles = {"system",    "developer", "user",
                                                    "assistant", "tool",      "ipython"};

using Ids = std::vector<int32_t>;

absl::Status CheckMessages(const OrderedJson& messages) {
  if (!messages.is_array()) return Invalid("\"messages\" must be a list");
  for (const OrderedJson& message : messages) {
    if (!message.contains("role") || !message["role"].is_string() ||
        !(message.contains("tool_calls") ||
          (message.contains("content") && message["content"].is_string()))) {
      return Invalid("each message needs a \"role\" and a \"content\", both strings");
    }
    // A misspelt role would leave an answer unlearned, or teach the model a role that it lacks.
    if (const auto& role = message["role"].get_ref<const std::string&>();
        std::ranges::count(kRoles, role) == 0) {
      return Invalid("the role ", Quoted(role), " is none of ", absl::StrJoin(kRoles, ", "));
    }
  }
  return absl::OkStatus();
}

bool IsBlank(const OrderedJson& text) {
  return absl::StripAsciiWhitespace(text.get_ref<const std::string&>()).empty();
}

// `message` has passed CheckMessages.
bool IsAnswer(const OrderedJson& message) {
  return message["role"] == "assistant" &&
         (message.contains("tool_calls") || !IsBlank(message["content"]));
}

class PieceWriter {
 public:
  PieceWriter(const ScanRequest& request, Scan& scan)
      : encoder_(*request.encoder),
        config_(request.config),
        most_(request.context + 1),
        scan_(scan) {}

  // Text that goes on from the last call's, all of which is to be predicted.
  absl::Status AddText(const std::string& text) {
    ASSIGN_OR_RETURN(const Ids ids, encoder_.tokenizer().Encode(text, open_.empty()));
    return AddTargets(ids);
  }

  absl::Status EndText() {
    const std::vector<uint32_t> last = std::exchange(open_, {});
    return last.size() < 2 ? absl::OkStatus() : scan_.AddRow(0, absl::MakeConstSpan(last));
  }

  absl::Status AddObject(const OrderedJson& object) {
    if (config_.has_text_column()) return AddNamed(object, config_.text_column());
    const bool chat = object.contains("messages");
    const bool pair = object.contains("prompt") && object.contains("completion");
    if (chat && pair) return Invalid("it has both \"messages\" and a \"completion\"; keep one");
    const OrderedJson tools = object.value("tools", OrderedJson());
    if (chat) return AddChat(object["messages"], tools, 0);
    if (pair) return AddCompletion(object["prompt"], object["completion"], tools);
    if (object.contains("text")) return AddDocument(object["text"]);
    std::vector<std::string> keys;
    for (const auto& item : object.items()) keys.push_back(item.key());
    return Invalid("this object needs \"text\", \"prompt\" and \"completion\", or \"messages\"",
                   keys.empty() ? "" : ", and has only ", Listed(keys));
  }

 private:
  // The ids of a chat up to the start and up to the end of an answer.
  struct Turn {
    Ids asked;
    Ids answered;
  };

  absl::Status AddNamed(const OrderedJson& object, const std::string& key) {
    if (!object.contains(key))
      return Invalid("this object has no ", Quoted(key), "; see data.text_column");
    if (!object[key].is_array()) return AddDocument(object[key]);
    return AddChat(object[key], object.value("tools", OrderedJson()), 0);
  }

  // A token that reaches over the end of `prefix` is not counted.
  static size_t Shared(const Ids& prefix, const Ids& ids) {
    return std::ranges::mismatch(prefix, ids).in2 - ids.begin();
  }

  // A long text becomes pieces that overlap by one token, so each of its tokens is predicted once.
  absl::Status AddTargets(const Ids& ids) {
    for (const int32_t id : ids) {
      open_.push_back(id | kTargetBit);
      if (open_.size() < most_) continue;
      RETURN_IF_ERROR(scan_.AddRow(0, absl::MakeConstSpan(open_)));
      open_.erase(open_.begin(), open_.end() - 1);
    }
    return absl::OkStatus();
  }

  absl::Status EndWithEndOfText(Ids& ids) const {
    ASSIGN_OR_RETURN(const int32_t end, encoder_.EndOfText());
    if (ids.empty() || ids.back() != end) ids.push_back(end);
    return absl::OkStatus();
  }

  absl::Status AddDocument(const OrderedJson& text) {
    if (!text.is_string())
      return Invalid("\"text\" is a JSON ", text.type_name(), ", not a string");
    if (text.get_ref<const std::string&>().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(Ids ids,
                     encoder_.tokenizer().Encode(text.get_ref<const std::string&>(), true));
    RETURN_IF_ERROR(EndWithEndOfText(ids));
    RETURN_IF_ERROR(AddTargets(ids));
    return EndText();
  }

  absl::Status AddCompletion(const OrderedJson& prompt, const OrderedJson& completion,
                             const OrderedJson& tools) {
    if (prompt.is_array() && completion.is_array()) {
      OrderedJson messages = prompt;
      messages.insert(messages.end(), completion.begin(), completion.end());
      return AddChat(messages, tools, prompt.size());
    }
    if (!prompt.is_string() || !completion.is_string())
      return Invalid(
          "\"prompt\" and \"completion\" must both be strings, or both lists of messages");
    if (IsBlank(completion)) return AddTurns({}, /*cut=*/false);
    const auto& question = prompt.get_ref<const std::string&>();
    ASSIGN_OR_RETURN(const Ids asked, encoder_.tokenizer().Encode(question, true));
    ASSIGN_OR_RETURN(Ids ids,
                     encoder_.tokenizer().Encode(question + completion.get<std::string>(), true));
    RETURN_IF_ERROR(EndWithEndOfText(ids));
    return AddTurns({{asked, ids}}, /*cut=*/false);
  }

  // The answers are the assistant's messages from number `first` on. A template may write an answer
  // otherwise once more messages follow it, and then the next answer starts another piece.
  absl::Status AddChat(const OrderedJson& messages, const OrderedJson& tools, size_t first) {
    RETURN_IF_ERROR(CheckMessages(messages));
    OrderedJson so_far = OrderedJson::array();
    std::string text;
    std::vector<Turn> turns;
    for (const OrderedJson& message : messages) {
      if (!IsAnswer(message) || so_far.size() < std::max<size_t>(first, 1)) {
        so_far.push_back(message);
        continue;
      }
      ASSIGN_OR_RETURN(const std::string asked, encoder_.RenderChat(so_far, tools, true));
      so_far.push_back(message);
      ASSIGN_OR_RETURN(const std::string answered, encoder_.RenderChat(so_far, tools, false));
      if (!answered.starts_with(asked)) {
        return Invalid(
            "the chat template is not supported: it does not write an answer after its "
            "own generation prompt, so where answers start is not known");
      }
      Turn turn;
      ASSIGN_OR_RETURN(turn.asked, encoder_.tokenizer().Encode(asked, false));
      if (turn.asked.size() >= most_) return AddTurns(turns, /*cut=*/true);
      ASSIGN_OR_RETURN(turn.answered, encoder_.tokenizer().Encode(answered, false));
      if (!asked.starts_with(text)) RETURN_IF_ERROR(AddTurns(std::exchange(turns, {}), false));
      turns.push_back(std::move(turn));
      text = answered;
    }
    return AddTurns(turns, /*cut=*/false);
  }

  // Adds the last turn's ids as one piece. `cut` says that later turns did not fit.
  absl::Status AddTurns(const std::vector<Turn>& turns, bool cut) {
    const Ids ids = turns.empty() ? Ids() : turns.back().answered;
    std::vector<uint32_t> piece(ids.begin(), ids.end());
    size_t end = 0;
    for (const Turn& turn : turns) {
      const size_t last = std::min(Shared(turn.answered, ids), most_);
      for (size_t i = std::max<size_t>(Shared(turn.asked, ids), 1); i < last; end = ++i)
        piece[i] |= kTargetBit;
    }
    Schema& schema = scan_.schema;
    if (end == 0) {
      schema.set_unanswered_examples(schema.unanswered_examples() + 1);
      return absl::OkStatus();
    }
    if (cut || ids.size() > most_) schema.set_cut_examples(schema.cut_examples() + 1);
    return scan_.AddRow(0, absl::MakeConstSpan(piece).first(end));
  }

  const TextEncoder& encoder_;
  const DataConfig& config_;
  const size_t most_;
  Scan& scan_;
  // The piece of running text that is not yet full.
  std::vector<uint32_t> open_;
};

absl::Status ReadRunningText(LineReader& lines, PieceWriter& pieces) {
  std::string text;
  for (std::string_view line; lines.Next(line);) {
    absl::StrAppend(&text, line, "\n");
    if (text.size() >= kTextAtOnce) RETURN_IF_ERROR(pieces.AddText(std::exchange(text, "")));
  }
  RETURN_IF_ERROR(lines.status());
  RETURN_IF_ERROR(pieces.AddText(text));
  return pieces.EndText();
}

}  // namespace

absl::Status ReadDocuments(const ScanRequest& request, Scan& scan) {
  PieceWriter pieces(request, scan);
  if (scan.format == DataConfig::TEXT) {
    for (const Path& file : request.files) {
      ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file, request.config.encoding()));
      RETURN_IF_ERROR(ReadRunningText(lines, pieces));
    }
  } else {
    RETURN_IF_ERROR(ForEachObject(request, scan, [&](std::string_view text) {
      const OrderedJson object = ParseJson(text);
      return object.is_object() ? pieces.AddObject(object) : NotAnObject(text);
    }));
  }
  Schema& schema = scan.schema;
  schema.set_kind(Schema::TOKENS);
  schema.set_tokens(Schema::TOKENIZER);
  schema.set_vocabulary(request.encoder->tokenizer().size());
  schema.set_tokenizer_digest(request.encoder->digest());
  const std::string losses = DescribeCutExamples(schema, request.context);
  if (losses.empty()) return absl::OkStatus();
  const std::string note = absl::StrCat(request.files[0].string(), ": ", losses);
  if (scan.rows() == 0) return Invalid(note, "; none remains");
  scan.notes.push_back(note);
  return absl::OkStatus();
}

}  // namespace tandem
