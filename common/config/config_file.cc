#include "common/config/config_file.h"

#include <memory>
#include <ranges>
#include <set>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "google/protobuf/io/tokenizer.h"

namespace tandem {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::TextFormat;

constexpr size_t kLargestConfig = 1 << 20;

struct FirstError final : google::protobuf::io::ErrorCollector {
  void RecordError(int at_line, int /*column*/, std::string_view text) override {
    if (!message.empty()) return;
    line = at_line + 1;
    message = text;
  }

  int line = 0;
  std::string message;
};

absl::StatusOr<std::string> ReadText(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kLargestConfig));
  if (text.find('\0') != std::string::npos) {
    return Invalid(path.string(), " is not UTF-8 text; if it is UTF-16, save it again as UTF-8");
  }
  // With CR alone for line ends, the first comment would swallow the file.
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

std::string FieldNames(const Descriptor& type) {
  std::vector<std::string_view> names;
  names.reserve(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names.push_back(type.field(i)->name());
  return names.empty() ? "none" : absl::StrJoin(names, ", ");
}

// The values of every enum field of that name, at any depth. No config contains its own type.
void CollectValues(const Descriptor& type, std::string_view name,
                   std::set<std::string_view>& values) {
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    if (field.message_type() != nullptr) CollectValues(*field.message_type(), name, values);
    if (field.enum_type() == nullptr || field.name() != name) continue;
    for (int v = 0; v < field.enum_type()->value_count(); ++v)
      values.insert(field.enum_type()->value(v)->name());
  }
}

// Adds the fields or values that there are to protobuf's complaint about one that there is not.
std::string Explain(const std::string& complaint, const Descriptor& within) {
  if (complaint.starts_with("Unknown enumeration value")) {
    std::string_view name = absl::StripSuffix(complaint, "\".");
    name.remove_prefix(name.rfind('"') + 1);
    std::set<std::string_view> values;
    CollectValues(within, name, values);
    return absl::StrCat(complaint, " Its values: ", absl::StrJoin(values, ", "));
  }
  std::string_view rest = complaint;
  if (!absl::ConsumePrefix(&rest, "Message type \"")) return complaint;
  const Descriptor* type =
      google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(
          rest.substr(0, rest.find('"')));
  return type == nullptr ? complaint : absl::StrCat(complaint, " Its fields: ", FieldNames(*type));
}

// A shell eats the quotes of a string, so they are optional.
std::string AsText(const FieldDescriptor& field, std::string_view value) {
  const bool quoted = value.starts_with('"') || value.starts_with('\'');
  // "[::1]:7000" is an address, not a list.
  const bool list = field.is_repeated() && value.starts_with('[') && value.ends_with(']');
  if (field.cpp_type() != FieldDescriptor::CPPTYPE_STRING || quoted || list) {
    return std::string(value);
  }
  return absl::StrCat("\"", absl::CEscape(value), "\"");
}

std::string_view FieldOf(std::string_view assignment) {
  return absl::StripAsciiWhitespace(assignment.substr(0, assignment.find('=')));
}

// Whether `inner` is `outer` or lies within it.
bool Within(std::string_view inner, std::string_view outer) {
  return absl::ConsumePrefix(&inner, outer) && (inner.empty() || inner.starts_with('.'));
}

}  // namespace

absl::Status ConfigFile::Read(const Path& path) {
  path_ = path;
  ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  FirstError error;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&locations_);
  if (!parser.ParseFromString(text, config_)) {
    return Invalid(path.string(), ":", error.line, ": ",
                   Explain(error.message, *config_->GetDescriptor()));
  }
  if (paths_ == Paths::kResolve) {
    ResolvePaths(*config_, std::filesystem::absolute(path).parent_path(), /*defaults=*/true);
  }
  return absl::OkStatus();
}

absl::Status ConfigFile::Override(const std::string& assignment) {
  const std::string context = absl::StrCat("--set ", assignment, ": ");
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos) return Invalid(context, "expected PATH=VALUE");

  Message* parent = config_;
  const FieldDescriptor* field = nullptr;
  for (const std::string_view name : absl::StrSplit(FieldOf(assignment), '.')) {
    if (field != nullptr) {
      if (field->message_type() == nullptr || field->is_repeated()) {
        return Invalid(context, field->name(), " has no fields to set one by one");
      }
      parent = parent->GetReflection()->MutableMessage(parent, field);
    }
    field = parent->GetDescriptor()->FindFieldByName(name);
    if (field == nullptr) {
      return Invalid(context, parent->GetDescriptor()->name(), " has no field named \"", name,
                     "\". Its fields: ", FieldNames(*parent->GetDescriptor()));
    }
  }

  const std::string_view value =
      absl::StripAsciiWhitespace(std::string_view(assignment).substr(equals + 1));
  const std::unique_ptr<Message> change(parent->New());
  FirstError error;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  if (!parser.ParseFromString(absl::StrCat(field->name(), ": ", AsText(*field, value)),
                              change.get())) {
    return Invalid(context, Explain(error.message, *parent->GetDescriptor()));
  }
  std::vector<const FieldDescriptor*> changed;
  change->GetReflection()->ListFields(*change, &changed);
  if (changed.size() > 1) return Invalid(context, "give one field to each --set");
  if (paths_ == Paths::kResolve) {
    ResolvePaths(*change, std::filesystem::current_path(), /*defaults=*/false);
  }
  parent->GetReflection()->ClearField(parent, field);
  parent->MergeFrom(*change);
  overrides_.push_back(assignment);
  return absl::OkStatus();
}

absl::Status ConfigFile::Blame(const Problem& problem) const {
  const std::string text = absl::StrCat(problem.field, " ", problem.message);
  for (const std::string& assignment : std::views::reverse(overrides_)) {
    if (Within(problem.field, FieldOf(assignment)) || Within(FieldOf(assignment), problem.field)) {
      return Invalid("--set ", assignment, ": ", text);
    }
  }
  if (path_.empty()) return Invalid(text);
  // The line of the innermost part of the field's path that the file has.
  std::string line;
  const Descriptor* type = config_->GetDescriptor();
  const TextFormat::ParseInfoTree* tree = &locations_;
  for (const std::string_view name : absl::StrSplit(problem.field, '.')) {
    const FieldDescriptor* field = type->FindFieldByName(name);
    if (field == nullptr) break;
    const int index = field->is_repeated() ? 0 : -1;
    if (const int at = tree->GetLocation(field, index).line; at >= 0) {
      line = absl::StrCat(":", at + 1);
    }
    type = field->message_type();
    tree = tree->GetTreeForNested(field, index);
    if (type == nullptr || tree == nullptr) break;
  }
  return Invalid(path_.string(), line, ": ", text);
}

int CountKnownFields(const Path& path, const Message& config) {
  const std::unique_ptr<Message> parsed(config.New());
  FirstError ignored;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&ignored);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(100);
  // What was parsed before an error stays, and counts.
  (void)parser.ParseFromString(ReadText(path).value_or(""), parsed.get());
  std::vector<const FieldDescriptor*> fields;
  parsed->GetReflection()->ListFields(*parsed, &fields);
  return static_cast<int>(fields.size());
}

}  // namespace tandem
