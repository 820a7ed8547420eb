#include "worker/chat/jinja_value.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "common/base/status.h"
#include "worker/chat/jinja_limits.h"
#include "worker/chat/jinja_text.h"
#include "worker/data/utf8.h"

namespace tandem::jinja {

struct Value::Contents {
  std::string text;
  std::vector<Value> items;
  absl::flat_hash_map<std::string, Value> members;
  size_t bytes = 0;
  int depth = 0;
  bool consumed = false;
};

absl::Status CheckSize(size_t bytes) {
  if (bytes <= kMaxValueBytes) return absl::OkStatus();
  return Invalid("a value or the output is over the limit of ", kMaxValueBytes >> 20, " MiB");
}

absl::Status CheckDepth(int depth) {
  if (depth <= kMaxNesting) return absl::OkStatus();
  return Invalid("nesting is over the limit of ", kMaxNesting, " levels");
}

Value Value::Text(std::string_view text, Kind kind) {
  Value value(kind);
  value.contents_ = std::make_shared<Contents>();
  value.contents_->text = text;
  value.contents_->bytes = text.size();
  return value;
}

Value Value::Bool(bool value) {
  Value result(Kind::kBool);
  result.integer_ = value ? 1 : 0;
  return result;
}

Value Value::Int(int64_t value) {
  Value result(Kind::kInt);
  result.integer_ = value;
  return result;
}

Value Value::Float(double value) {
  Value result(Kind::kFloat);
  result.real_ = value;
  return result;
}

absl::StatusOr<Value> Value::Sequence(Kind kind, std::vector<Value> items) {
  Value value = Text("", kind);
  for (const Value& item : items) RETURN_IF_ERROR(value.Include(item));
  value.contents_->items = std::move(items);
  return value;
}

absl::StatusOr<Value> Value::Mapping(Kind kind, const Members& members) {
  Value value = Text("", kind);
  for (const auto& [key, member] : members) {
    if (value.Member(key) == nullptr) value.contents_->items.push_back(Text(key));
    value.contents_->members[key] = member;
    value.contents_->bytes += kItemBytes + key.size();
    RETURN_IF_ERROR(value.Include(member));
  }
  return value;
}

Value Value::Loop(Value list, int64_t index) {
  list.kind_ = Kind::kLoop;
  list.integer_ = index;
  return list;
}

absl::Status Value::Include(const Value& item) {
  if (!item.IsData()) return Invalid("storing ", item.Describe(), " is not supported");
  contents_->bytes += kItemBytes + item.bytes();
  contents_->depth = std::max(contents_->depth, 1 + (item.contents_ ? item.contents_->depth : 0));
  RETURN_IF_ERROR(CheckDepth(contents_->depth));
  return CheckSize(contents_->bytes);
}

bool Value::IsTrue() const {
  return kind_ > Kind::kView || number() != 0 || !items().empty() ||
         (Is(Kind::kString) && !text().empty());
}

std::string_view Value::text() const { return contents_ ? contents_->text : std::string_view(""); }

absl::Span<const Value> Value::items() const {
  return contents_ ? contents_->items : absl::Span<const Value>();
}

size_t Value::bytes() const { return contents_ ? contents_->bytes : 0; }

const Value* Value::Member(std::string_view key) const {
  if (!contents_) return nullptr;
  const auto found = contents_->members.find(key);
  return found == contents_->members.end() ? nullptr : &found->second;
}

absl::Status Value::SetMember(std::string_view key, Value value) const {
  if (!Is(Kind::kNamespace))
    return Invalid("only a namespace's attributes can be set, not those of ", Describe());
  // A namespace that held a namespace could form a cycle, which would never be freed.
  if (!value.IsData()) return Invalid("storing ", value.Describe(), " is not supported");
  contents_->members[key] = std::move(value);
  return absl::OkStatus();
}

absl::StatusOr<Value> Value::ToList() const {
  if (Is(Kind::kList)) return *this;
  if (!IsIterable()) return Invalid("cannot iterate over ", Describe());
  if (Is(Kind::kGenerator) && std::exchange(contents_->consumed, true)) {
    return Invalid("reading a generator twice is not supported; pass it through `list` first");
  }
  std::vector<Value> list(items().begin(), items().end());
  if (Is(Kind::kString)) {
    RETURN_IF_ERROR(CheckSize(CountCodePoints(text()) * kItemBytes));
    for (std::string_view rest = text(); !rest.empty();)
      list.push_back(Text(ToUtf8(TakeCodePoint(rest))));
  }
  return Sequence(Kind::kList, std::move(list));
}

std::string Value::Describe() const {
  static constexpr std::string_view kNames[] = {"an undefined value",
                                                "none",
                                                "a boolean",
                                                "an integer",
                                                "a float",
                                                "a string",
                                                "a list",
                                                "a tuple",
                                                "a dict",
                                                "a range or dict view",
                                                "a generator",
                                                "a namespace",
                                                "the loop variable",
                                                "a function",
                                                "an omitted argument"};
  if (Is(Kind::kUndefined) && !text().empty())
    return absl::StrCat("the undefined value '", text(), "'");
  return std::string(kNames[static_cast<int>(kind_)]);
}

bool Value::operator==(const Value& other) const {
  if (IsNumber() && other.IsNumber()) return number() == other.number();
  if (kind_ != other.kind_ || items().size() != other.items().size()) return false;
  if (Is(Kind::kString)) return text() == other.text();
  if (!Is(Kind::kDict)) return items() == other.items();
  // Hashing the keys of the smaller side keeps the time within what the caller has counted.
  if (bytes() > other.bytes()) return other.operator==(*this);
  return std::ranges::all_of(items(), [&](const Value& key) {
    const Value* theirs = other.Member(key.text());
    return theirs != nullptr && *Member(key.text()) == *theirs;
  });
}

}  // namespace tandem::jinja
