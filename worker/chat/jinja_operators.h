// Jinja's operators, attributes, subscripts and slices.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "worker/chat/jinja_value.h"

namespace tandem::jinja {

// `symbol` is one of + - * // % ~ == != < <= > >= in. Arithmetic is for 64-bit integers only.
absl::StatusOr<Value> ApplyOperator(std::string_view symbol, const Value& left, const Value& right);

// A bound on the bytes that ApplyOperator reads.
size_t OperatorCost(std::string_view symbol, const Value& left, const Value& right);

// `object.name` and `object[key]`. What the object lacks is undefined.
absl::StatusOr<Value> GetAttribute(const Value& object, std::string_view name);
absl::StatusOr<Value> GetItem(const Value& object, const Value& key);

// `object[start:stop:step]`, where none stands for a bound that is left out.
absl::StatusOr<Value> GetSlice(const Value& object, const Value& start, const Value& stop,
                               const Value& step);

}  // namespace tandem::jinja
