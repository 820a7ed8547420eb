#include "worker/chat/jinja_operators.h"

#include <algorithm>
#include <compare>
#include <string>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/strings/match.h"
#include "common/base/status.h"
#include "worker/chat/jinja_limits.h"
#include "worker/chat/jinja_print.h"
#include "worker/chat/jinja_text.h"
#include "worker/data/utf8.h"

namespace tandem::jinja {
namespace {

absl::StatusOr<Value> Arithmetic(char symbol, absl::int128 left, absl::int128 right) {
  absl::int128 result =
      symbol == '+' ? left + right : (symbol == '-' ? left - right : left * right);
  if (symbol == '/' || symbol == '%') {
    if (right == 0) return Invalid("division by zero");
    const absl::int128 remainder = (left % right + right) % right;  // Python rounds down.
    result = symbol == '%' ? remainder : (left - remainder) / right;
  }
  if (result != static_cast<int64_t>(result))
    return Invalid("integers beyond 64 bits are not supported");
  return Value::Int(static_cast<int64_t>(result));
}

Value Ordered(std::string_view symbol, std::partial_ordering order) {
  return Value::Bool((symbol[0] == '<' ? order < 0 : order > 0) ||
                     (symbol.ends_with('=') && order == 0));
}

// Jinja finds these Python attributes where a template might expect a key or an undefined value.
bool IsPythonAttribute(const Value& object, std::string_view name) {
  std::string_view names;
  if (object.Is(Kind::kDict)) {
    names = " clear copy fromkeys get items keys pop popitem setdefault update values ";
  } else if (object.IsListOrTuple()) {
    names = " copy count index ";
  } else if (object.Is(Kind::kLoop)) {
    names = " changed cycle depth depth0 ";
  } else if (object.IsNumber()) {
    names =
        " as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex imag "
        "is_integer numerator real to_bytes ";
  } else if (object.Is(Kind::kString)) {
    names =
        " capitalize casefold center count encode endswith expandtabs find format format_map "
        "index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric "
        "isprintable isspace istitle isupper join ljust lower lstrip maketrans partition "
        "removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split "
        "splitlines startswith strip swapcase title translate upper zfill ";
  }
  return !absl::StrContains(name, ' ') && absl::StrContains(names, absl::StrCat(" ", name, " "));
}

Value LoopAttribute(const Value& loop, std::string_view name) {
  const int64_t index = loop.integer();
  const int64_t length = std::ssize(loop.items());
  if (name == "index0") return Value::Int(index);
  if (name == "index") return Value::Int(index + 1);
  if (name == "first") return Value::Bool(index == 0);
  if (name == "last") return Value::Bool(index == length - 1);
  if (name == "length") return Value::Int(length);
  if (name == "revindex") return Value::Int(length - index);
  if (name == "revindex0") return Value::Int(length - index - 1);
  if (name == "previtem" && index > 0) return loop.items()[index - 1];
  if (name == "nextitem" && index < length - 1) return loop.items()[index + 1];
  return Value::Text(name, Kind::kUndefined);
}

}  // namespace

absl::StatusOr<Value> ApplyOperator(std::string_view symbol, const Value& left,
                                    const Value& right) {
  const bool strings = left.Is(Kind::kString) && right.Is(Kind::kString);
  if (symbol == "~" || (symbol == "+" && strings)) {
    std::string text;
    RETURN_IF_ERROR(AppendText(left, text));
    RETURN_IF_ERROR(AppendText(right, text));
    return Value::Text(text);
  }
  if (symbol == "==" || symbol == "!=") {
    if (left.IsData() && right.IsData()) return Value::Bool((left == right) == (symbol == "=="));
  } else if (symbol[0] == '<' || symbol[0] == '>') {
    if (strings) return Ordered(symbol, left.text() <=> right.text());
    if (left.IsNumber() && right.IsNumber())
      return Ordered(symbol, left.number() <=> right.number());
  } else if (symbol == "in") {
    if (strings) return Value::Bool(Find(right.text(), left.text()) != std::string_view::npos);
    if (right.Is(Kind::kDict)) {
      if (left.kind() <= Kind::kString)
        return Value::Bool(left.Is(Kind::kString) && right.Member(left.text()) != nullptr);
    } else if (left.IsData() && right.IsIterable() && !right.Is(Kind::kString)) {
      ASSIGN_OR_RETURN(const Value list, right.ToList());
      return Value::Bool(std::ranges::count(list.items(), left) > 0);
    }
  } else if (left.IsInteger() && right.IsInteger()) {
    return Arithmetic(symbol[0], left.integer(), right.integer());
  } else if (symbol == "+" && left.IsListOrTuple() && left.kind() == right.kind()) {
    std::vector<Value> items(left.items().begin(), left.items().end());
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Value::Sequence(left.kind(), std::move(items));
  }
  return Invalid("'", symbol, "' is not supported between ", left.Describe(), " and ",
                 right.Describe());
}

size_t OperatorCost(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==" || symbol == "!=") return std::min(left.bytes(), right.bytes());
  if (symbol == "in" && right.Is(Kind::kDict)) return left.bytes();
  return symbol == "+" ? 0 : left.bytes() + right.bytes();  // A sum is counted by its result.
}

absl::StatusOr<Value> GetAttribute(const Value& object, std::string_view name) {
  if (object.Is(Kind::kUndefined) || object.Is(Kind::kView) || object.Is(Kind::kGenerator) ||
      object.Is(Kind::kFunction)) {
    return Invalid("cannot read '", name.substr(0, kMaxNameBytes), "' of ", object.Describe());
  }
  if (IsPythonAttribute(object, name)) {
    return Invalid("reading the Python attribute '", name, "' of ", object.Describe(),
                   " is not supported");
  }
  if (object.Is(Kind::kLoop)) return LoopAttribute(object, name);
  const Value* member = object.Member(name);
  return member != nullptr ? *member : Value::Text(name.substr(0, kMaxNameBytes), Kind::kUndefined);
}

absl::StatusOr<Value> GetItem(const Value& object, const Value& key) {
  if (key.Is(Kind::kString)) {
    if (const Value* member = object.Member(key.text())) return *member;
    return GetAttribute(object, key.text());
  }
  if (object.Is(Kind::kUndefined) || !object.IsData())
    return Invalid("cannot index ", object.Describe());
  if (!key.IsInteger() || object.Is(Kind::kDict)) return Value();
  const auto length = static_cast<int64_t>(object.items().size() + CountCodePoints(object.text()));
  const int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return Value();
  if (object.IsListOrTuple()) return object.items()[index];
  std::string_view rest = object.text();
  for (int64_t i = 0; i < index; ++i) TakeCodePoint(rest);
  return Value::Text(ToUtf8(TakeCodePoint(rest)));
}

absl::StatusOr<Value> GetSlice(const Value& object, const Value& start, const Value& stop,
                               const Value& step) {
  if (!object.Is(Kind::kString) && !object.IsListOrTuple())
    return Invalid("cannot slice ", object.Describe());
  for (const Value* bound : {&start, &stop, &step}) {
    if (!bound->IsInteger() && !bound->Is(Kind::kNone))
      return Invalid("a slice's bound cannot be ", bound->Describe());
  }
  std::u32string points;
  for (std::string_view rest = object.text(); !rest.empty();) points += TakeCodePoint(rest);
  const int64_t length = std::ssize(points) + std::ssize(object.items());
  const int64_t stride = step.IsInteger() ? std::clamp(step.integer(), -length - 1, length + 1) : 1;
  if (stride == 0) return Invalid("a slice's step cannot be zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = length + low;
  const auto resolve = [&](const Value& bound, int64_t otherwise) {
    if (!bound.IsInteger()) return otherwise;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? length : 0), low, high);
  };
  const int64_t end = resolve(stop, stride > 0 ? high : low);
  std::string text;
  std::vector<Value> items;
  for (int64_t i = resolve(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end;
       i += stride) {
    if (object.Is(Kind::kString)) {
      text += ToUtf8(points[i]);
    } else {
      items.push_back(object.items()[i]);
    }
  }
  if (object.Is(Kind::kString)) return Value::Text(text);
  return Value::Sequence(object.kind(), std::move(items));
}

}  // namespace tandem::jinja
