// Parses a template into a syntax tree, and refuses the parts of Jinja that are not supported.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/chat/jinja_builtins.h"
#include "worker/chat/jinja_value.h"

namespace tandem::jinja {

struct Node {
  // The comments list each type's children.
  enum Type : uint8_t {
    // Expressions.
    kLiteral,      // None.
    kVariable,     // None.
    kSequence,     // The items. The kind of `value` tells a list from a tuple.
    kMapping,      // Keys and values in turn. The kind of `value` tells a dict from a namespace.
    kAttribute,    // The object.
    kItem,         // The object and the key.
    kSlice,        // The object, start, stop and step.
    kCall,         // The arguments of `builtin`.
    kOperator,     // The two operands of the operator `name`.
    kNot,          // The operand.
    kAnd,          // The two operands.
    kOr,           // The two operands.
    kConditional,  // The condition, the value if true, and the value if false.
    // Statements.
    kBlock,         // The statements.
    kScope,         // The statements, whose assignments end with the scope.
    kOutput,        // The expression.
    kIf,            // Conditions and blocks in turn.
    kFor,           // The iterable and a scope. `names` are the loop's variables.
    kSet,           // The value for `name`.
    kSetAttribute,  // The namespace, and the value for its attribute `name`.
    kBreak,
    kContinue,
  };

  Type type = kLiteral;
  int line = 0;
  int height = 0;
  std::string name;
  // For kScope, the variables that start out undefined even if the caller passes them.
  std::vector<std::string> names;
  Value value;
  const Builtin* builtin = nullptr;
  std::vector<Node> children;
};

// Returns a kScope. Errors name the line.
absl::StatusOr<Node> ParseTemplate(std::string_view source);

}  // namespace tandem::jinja
