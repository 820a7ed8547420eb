// The values of a template, which behave as Python's do.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace tandem::jinja {

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kDict,
  // The kinds from here on are not data: they cannot be printed, compared or put in a list or dict.
  kView,       // From range() or dict.items().
  kGenerator,  // From a filter such as `reject`. Always true, and can be read only once.
  kNamespace,
  kLoop,
  kFunction,
  kOmitted,  // Stands for an optional argument that a call leaves out.
};

// Cheap to copy, since copies share their contents. Only namespaces and generators ever change, and
// those belong to one rendering, so threads may share all other values.
class Value {
 public:
  using Members = std::vector<std::pair<std::string, Value>>;

  explicit Value(Kind kind = Kind::kUndefined) : kind_(kind) {}
  // `text` is a string's valid UTF-8, or the name of an undefined value.
  static Value Text(std::string_view text, Kind kind = Kind::kString);
  static Value Bool(bool value);
  static Value Int(int64_t value);
  static Value Float(double value);
  static absl::StatusOr<Value> Sequence(Kind kind, std::vector<Value> items);
  // A dict or namespace. A repeated key keeps its first place and its last value.
  static absl::StatusOr<Value> Mapping(Kind kind, const Members& members);
  // The variable `loop`, at item `index` of `list`.
  static Value Loop(Value list, int64_t index);

  Kind kind() const { return kind_; }
  bool Is(Kind kind) const { return kind_ == kind; }
  bool IsData() const { return kind_ <= Kind::kDict; }
  bool IsInteger() const { return Is(Kind::kInt) || Is(Kind::kBool); }
  bool IsNumber() const { return IsInteger() || Is(Kind::kFloat); }
  bool IsListOrTuple() const { return Is(Kind::kList) || Is(Kind::kTuple); }
  bool IsIterable() const {
    return Is(Kind::kUndefined) || (kind_ >= Kind::kString && kind_ <= Kind::kGenerator);
  }
  bool IsTrue() const;

  int64_t integer() const { return integer_; }
  // Wide enough to hold every integer and every float exactly.
  long double number() const {
    return Is(Kind::kFloat) ? real_ : static_cast<long double>(integer_);
  }
  std::string_view text() const;
  // For a dict, its keys in order.
  absl::Span<const Value> items() const;
  // The size of the value with everything in it, as the limits count.
  size_t bytes() const;

  // A member of a dict or namespace, or null.
  const Value* Member(std::string_view key) const;
  absl::Status SetMember(std::string_view key, Value value) const;

  // The list of what a loop over the value visits.
  absl::StatusOr<Value> ToList() const;

  // For errors: "a list", or "the undefined value 'name'".
  std::string Describe() const;

  // Both sides must be data.
  bool operator==(const Value& other) const;

 private:
  struct Contents;

  // Counts `item` towards the size and depth of this container.
  absl::Status Include(const Value& item);

  Kind kind_;
  int64_t integer_ = 0;
  double real_ = 0;
  std::shared_ptr<Contents> contents_;
};

// Errors if a value of `bytes`, or of `depth` nested containers, is over its limit.
absl::Status CheckSize(size_t bytes);
absl::Status CheckDepth(int depth);

}  // namespace tandem::jinja
