#include "worker/chat/jinja_builtins.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/numeric/int128.h"
#include "common/base/status.h"
#include "worker/chat/jinja_limits.h"
#include "worker/chat/jinja_operators.h"
#include "worker/chat/jinja_print.h"
#include "worker/chat/jinja_text.h"
#include "worker/data/utf8.h"

namespace tandem::jinja {
namespace {

using Result = absl::StatusOr<Value>;

bool IsGiven(const Value& argument) {
  return !argument.Is(Kind::kOmitted) && !argument.Is(Kind::kNone);
}

bool IsSwitchedOn(const Value& argument) { return IsGiven(argument) && argument.IsTrue(); }

absl::Status Require(const Value& value, Kind kind) {
  if (value.Is(kind)) return absl::OkStatus();
  return Invalid("expected ", Value(kind).Describe(), " and got ", value.Describe());
}

Result ToString(Arguments args) {
  if (args[0].Is(Kind::kString)) return args[0];
  std::string text;
  RETURN_IF_ERROR(AppendText(args[0], text));
  return Value::Text(text);
}

template <Side kSide>
Result StripMethod(Arguments args) {
  RETURN_IF_ERROR(Require(args[0], Kind::kString));
  if (!IsGiven(args[1])) return Value::Text(Strip(args[0].text(), kSide));
  RETURN_IF_ERROR(Require(args[1], Kind::kString));
  return Value::Text(Strip(args[0].text(), kSide, args[1].text()));
}

Result Trim(Arguments args) {
  ASSIGN_OR_RETURN(const Value text, ToString(args));
  return StripMethod<Side::kBoth>({text, args[1]});
}

template <Side kSide>
Result HasAffix(Arguments args) {
  RETURN_IF_ERROR(Require(args[0], Kind::kString));
  const std::string_view text = args[0].text();
  for (const Value& affix : args[1].Is(Kind::kTuple) ? args[1].items() : args.subspan(1)) {
    RETURN_IF_ERROR(Require(affix, Kind::kString));
    if (kSide == Side::kLeft ? text.starts_with(affix.text()) : text.ends_with(affix.text()))
      return Value::Bool(true);
  }
  return Value::Bool(false);
}

size_t FindSpace(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const size_t offset = text.size() - rest.size();
    if (IsSpace(TakeCodePoint(rest))) return offset;
  }
  return std::string_view::npos;
}

Result Split(Arguments args) {
  RETURN_IF_ERROR(Require(args[0], Kind::kString));
  const bool on_space = !IsGiven(args[1]);
  if (!on_space) RETURN_IF_ERROR(Require(args[1], Kind::kString));
  if (!on_space && args[1].text().empty()) return Invalid("an empty separator is not supported");
  if (!args[2].Is(Kind::kOmitted)) RETURN_IF_ERROR(Require(args[2], Kind::kInt));
  const int64_t most_splits = args[2].Is(Kind::kInt) ? args[2].integer() : -1;
  std::vector<Value> parts;
  for (std::string_view rest = args[0].text();;) {
    if (on_space) rest = Strip(rest, Side::kLeft);
    if (on_space && rest.empty()) break;
    size_t end = on_space ? FindSpace(rest) : Find(rest, args[1].text());
    if (std::ssize(parts) == most_splits) end = std::string_view::npos;
    parts.push_back(Value::Text(rest.substr(0, end)));
    if (end == std::string_view::npos) break;
    RETURN_IF_ERROR(CheckSize(parts.size() * kItemBytes));
    rest.remove_prefix(end + args[1].text().size());
  }
  return Value::Sequence(Kind::kList, std::move(parts));
}

Result Join(Arguments args) {
  ASSIGN_OR_RETURN(const Value list, args[0].ToList());
  ASSIGN_OR_RETURN(const Value separator,
                   args[1].Is(Kind::kOmitted) ? Value::Text("") : ToString({args[1]}));
  std::string text;
  for (const Value& item : list.items()) {
    if (&item != list.items().data()) RETURN_IF_ERROR(AppendText(separator, text));
    RETURN_IF_ERROR(AppendText(item, text));
  }
  return Value::Text(text);
}

Result Replace(Arguments args) {
  for (const Value& argument : args) RETURN_IF_ERROR(Require(argument, Kind::kString));
  const std::string_view old = args[1].text();
  if (old.empty()) return Invalid("replacing an empty string is not supported");
  std::string text;
  std::string_view rest = args[0].text();
  for (size_t at = Find(rest, old); at != std::string_view::npos; at = Find(rest, old)) {
    text += rest.substr(0, at);
    RETURN_IF_ERROR(AppendText(args[2], text));
    rest.remove_prefix(at + old.size());
  }
  return Value::Text(text.append(rest));
}

Result Length(Arguments args) {
  const Value& value = args[0];
  if (!value.IsIterable() || value.Is(Kind::kGenerator))
    return Invalid(value.Describe(), " has no length");
  return Value::Int(static_cast<int64_t>(value.Is(Kind::kString) ? CountCodePoints(value.text())
                                                                 : value.items().size()));
}

Result Default(Arguments args) {
  if (!args[0].Is(Kind::kUndefined) && (args[0].IsTrue() || !IsSwitchedOn(args[2]))) return args[0];
  return args[1].Is(Kind::kOmitted) ? Value::Text("") : args[1];
}

Result ToJson(Arguments args) {
  JsonStyle style = {.ensure_ascii = IsSwitchedOn(args[1]), .sort_keys = IsSwitchedOn(args[4])};
  if (IsGiven(args[2])) {
    RETURN_IF_ERROR(Require(args[2], Kind::kInt));
    // A wider indent would be over the limit on size just as surely.
    style.indent = std::clamp<int64_t>(args[2].integer(), 0, kMaxValueBytes);
    style.item_separator = ",";
  }
  if (IsGiven(args[3])) {
    if (!args[3].IsListOrTuple() || args[3].items().size() != 2)
      return Invalid("`separators` must be two strings");
    for (const Value& separator : args[3].items())
      RETURN_IF_ERROR(Require(separator, Kind::kString));
    style.item_separator = args[3].items()[0].text();
    style.key_separator = args[3].items()[1].text();
  }
  std::string text;
  RETURN_IF_ERROR(AppendJson(args[0], style, text));
  return Value::Text(text);
}

// The filter gives a generator and accepts an undefined value. The method gives a view.
template <Kind kResult>
Result Items(Arguments args) {
  if (kResult == Kind::kView || !args[0].Is(Kind::kUndefined))
    RETURN_IF_ERROR(Require(args[0], Kind::kDict));
  std::vector<Value> pairs;
  for (const Value& key : args[0].items()) {
    ASSIGN_OR_RETURN(pairs.emplace_back(),
                     Value::Sequence(Kind::kTuple, {key, *args[0].Member(key.text())}));
  }
  return Value::Sequence(kResult, std::move(pairs));
}

Result Get(Arguments args) {
  RETURN_IF_ERROR(Require(args[0], Kind::kDict));
  ASSIGN_OR_RETURN(const Value found, ApplyOperator("in", args[1], args[0]));
  if (found.IsTrue()) return *args[0].Member(args[1].text());
  return args[2].Is(Kind::kOmitted) ? Value(Kind::kNone) : args[2];
}

// The parser has checked that the test exists, and that it has an argument if it needs one.
template <bool kKeep>
Result Select(Arguments args) {
  ASSIGN_OR_RETURN(const Value list, (args[0].IsTrue() ? args[0] : Value()).ToList());
  const Builtin* test = FindBuiltin("test", args[1].text());
  std::vector<Value> kept;
  for (const Value& item : list.items()) {
    ASSIGN_OR_RETURN(const Value passed, test == nullptr ? item : test->call({item, args[2]}));
    if (passed.IsTrue() == kKeep) kept.push_back(item);
  }
  return Value::Sequence(Kind::kGenerator, std::move(kept));
}

Result Range(Arguments args) {
  for (const Value& argument : args) {
    if (!argument.Is(Kind::kOmitted)) RETURN_IF_ERROR(Require(argument, Kind::kInt));
  }
  const bool has_start = IsGiven(args[1]);
  const int64_t stop = args[has_start ? 1 : 0].integer();
  const int64_t step = IsGiven(args[2]) ? args[2].integer() : 1;
  if (step == 0) return Invalid("the step cannot be zero");
  constexpr size_t kMaxRange = 100'000;  // As in Jinja's sandbox.
  std::vector<Value> items;
  for (absl::int128 i = has_start ? args[0].integer() : 0; step > 0 ? i < stop : i > stop;
       i += step) {
    if (items.size() == kMaxRange)
      return Invalid("the range is over the limit of ", kMaxRange, " items");
    items.push_back(Value::Int(static_cast<int64_t>(i)));
  }
  return Value::Sequence(Kind::kView, std::move(items));
}

Result RaiseException(Arguments args) {
  ASSIGN_OR_RETURN(const Value message, ToString(args));
  return Invalid(message.text());
}

Result StrftimeNow(Arguments /*args*/) {
  return Invalid(
      "this function is undefined, so that every worker renders the same text on any day; write a "
      "fixed date in the template");
}

template <Kind... kKinds>
Result IsKind(Arguments args) {
  return Value::Bool((args[0].Is(kKinds) || ...));
}

template <bool kValue>
Result IsBool(Arguments args) {
  return Value::Bool(args[0].Is(Kind::kBool) && args[0].IsTrue() == kValue);
}

Result IsDefined(Arguments args) { return Value::Bool(!args[0].Is(Kind::kUndefined)); }

Result IsIterable(Arguments args) {
  return Value::Bool(args[0].IsIterable() || args[0].Is(Kind::kLoop));
}

Result IsSequence(Arguments args) {
  if (args[0].Is(Kind::kView)) return Invalid(args[0].Describe(), " is not supported");
  return Value::Bool(args[0].IsIterable() && args[0].IsData());
}

constexpr Builtin Shallow(Builtin builtin) {
  builtin.shallow = true;
  return builtin;
}

constexpr Builtin kBuiltins[] = {
    Shallow({"filter", "default", Default, {"default_value", "boolean"}}),
    {"filter", "items", Items<Kind::kGenerator>},
    {"filter", "join", Join, {"d"}},
    Shallow({"filter", "length", Length}),
    {"filter", "list", [](Arguments args) { return args[0].ToList(); }},
    {"filter", "reject", Select<false>, {"/", "/"}},
    {"filter", "select", Select<true>, {"/", "/"}},
    {"filter", "string", ToString},
    {"filter", "tojson", ToJson, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"filter", "trim", Trim, {"chars"}},
    Shallow({"test", "boolean", IsKind<Kind::kBool>}),
    Shallow({"test", "defined", IsDefined}),
    {"test",
     "equalto",
     [](Arguments args) { return ApplyOperator("==", args[0], args[1]); },
     {"/"},
     1},
    Shallow({"test", "false", IsBool<false>}),
    Shallow({"test", "iterable", IsIterable}),
    Shallow({"test", "mapping", IsKind<Kind::kDict>}),
    Shallow({"test", "none", IsKind<Kind::kNone>}),
    Shallow({"test", "number", IsKind<Kind::kBool, Kind::kInt, Kind::kFloat>}),
    Shallow({"test", "sequence", IsSequence}),
    Shallow({"test", "string", IsKind<Kind::kString>}),
    Shallow({"test", "true", IsBool<true>}),
    Shallow({"test", "undefined", IsKind<Kind::kUndefined>}),
    {"method", "endswith", HasAffix<Side::kRight>, {"/"}, 1},
    Shallow({"method", "get", Get, {"/", "/"}, 1}),
    {"method", "items", Items<Kind::kView>},
    {"method", "lstrip", StripMethod<Side::kLeft>, {"/"}},
    {"method", "replace", Replace, {"/", "/"}, 2},
    {"method", "rstrip", StripMethod<Side::kRight>, {"/"}},
    {"method", "split", Split, {"sep", "maxsplit"}},
    {"method", "startswith", HasAffix<Side::kLeft>, {"/"}, 1},
    {"method", "strip", StripMethod<Side::kBoth>, {"/"}},
    {"function", "raise_exception", RaiseException, {"message"}, 1},
    {"function", "range", Range, {"/", "/", "/"}, 1},
    {"function", "strftime_now", StrftimeNow, {"format"}, 1},
};

}  // namespace

const Builtin* FindBuiltin(std::string_view category, std::string_view name) {
  for (const Builtin& builtin : kBuiltins) {
    if (builtin.category == category && builtin.name == name) return &builtin;
  }
  return nullptr;
}

}  // namespace tandem::jinja
