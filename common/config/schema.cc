#include "common/config/schema.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/hub_name.h"
#include "proto/job.pb.h"
#include "proto/options.pb.h"
#include "utf8_validity.h"

namespace tandem {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

constexpr size_t kLongestString = 4096;
constexpr size_t kLargestExport = 2 << 20;

// Empty if the value is allowed.
std::string CheckNumber(const FieldDescriptor& field, double value) {
  const google::protobuf::FieldOptions& options = field.options();
  const auto complaint = [&](const char* relation, const auto& bound) {
    return absl::StrFormat("must be %s %.15g, not %.15g", relation, options.GetExtension(bound),
                           value);
  };
  if (!std::isfinite(value)) return "must be a finite number";
  if (options.HasExtension(min) && value < options.GetExtension(min)) {
    return complaint("at least", min);
  }
  if (options.HasExtension(max) && value > options.GetExtension(max)) {
    return complaint("at most", max);
  }
  if (options.HasExtension(above) && value <= options.GetExtension(above)) {
    return complaint("above", above);
  }
  if (options.HasExtension(below) && value >= options.GetExtension(below)) {
    return complaint("below", below);
  }
  return "";
}

std::string CheckString(const std::string& value) {
  if (value.size() > kLongestString) return absl::StrCat("is over ", kLongestString, " bytes long");
  const bool control =
      std::ranges::any_of(value, [](char c) { return c != '\t' && absl::ascii_iscntrl(c); });
  if (control || !utf8_range::IsStructurallyValid(value)) {
    return "must be UTF-8 text with no control characters";
  }
  return "";
}

// `index` is -1 for a field that is not repeated.
std::string CheckValue(const Message& message, const FieldDescriptor* field, int index) {
  const Reflection& get = *message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return CheckNumber(*field, index < 0 ? get.GetInt32(message, field)
                                           : get.GetRepeatedInt32(message, field, index));
    case FieldDescriptor::CPPTYPE_INT64:
      return CheckNumber(
          *field, static_cast<double>(index < 0 ? get.GetInt64(message, field)
                                                : get.GetRepeatedInt64(message, field, index)));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return CheckNumber(*field, index < 0 ? get.GetDouble(message, field)
                                           : get.GetRepeatedDouble(message, field, index));
    case FieldDescriptor::CPPTYPE_STRING:
      // An export's strings are whole files.
      if (field->containing_type() == ModelConfig::Export::descriptor()) {
        return message.ByteSizeLong() > kLargestExport
                   ? absl::StrCat("makes the export's files over ", kLargestExport, " bytes long")
                   : "";
      }
      return CheckString(index < 0 ? get.GetString(message, field)
                                   : get.GetRepeatedString(message, field, index));
    default:
      return "";
  }
}

}  // namespace

std::optional<Problem> CheckFields(const Message& message) {
  const Reflection& get = *message.GetReflection();
  if (!get.GetUnknownFields(message).empty()) {
    return Problem{
        "", absl::StrCat("has a field, number ", get.GetUnknownFields(message).field(0).number(),
                         ", that this release does not know")};
  }
  std::vector<const FieldDescriptor*> fields;
  get.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const std::string name(field->name());
    const int end = field->is_repeated() ? get.FieldSize(message, field) : 0;
    for (int index = field->is_repeated() ? 0 : -1; index < end; ++index) {
      if (field->message_type() == nullptr) {
        const std::string complaint = CheckValue(message, field, index);
        if (!complaint.empty()) return Problem{name, complaint};
      } else if (const std::optional<Problem> inner =
                     CheckFields(index < 0 ? get.GetMessage(message, field)
                                           : get.GetRepeatedMessage(message, field, index))) {
        return Problem{inner->field.empty() ? name : absl::StrCat(name, ".", inner->field),
                       inner->message};
      }
    }
  }
  return std::nullopt;
}

void ResolvePaths(Message& message, const Path& base, bool defaults) {
  const Reflection& access = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->is_repeated()) {
      for (int j = 0; field->options().GetExtension(path) && j < access.FieldSize(message, field);
           ++j) {
        const std::string value = access.GetRepeatedString(message, field, j);
        if (!value.starts_with("s3://")) access.SetRepeatedString(&message, field, j, base / value);
      }
      continue;
    }
    const bool present = access.HasField(message, field);
    if (present && field->message_type() != nullptr) {
      ResolvePaths(*access.MutableMessage(&message, field), base, defaults);
    } else if ((present || defaults) && field->options().GetExtension(path)) {
      const std::string value = access.GetString(message, field);
      const bool on_hub =
          field->options().GetExtension(hub) && IsHubName(value) && !Exists(base / value);
      const bool remote = field->file() == Job::descriptor()->file() &&
                          (value.starts_with("s3://") || value.starts_with("upload://"));
      if (!value.empty() && !on_hub && !remote) access.SetString(&message, field, base / value);
    }
  }
}

}  // namespace tandem
