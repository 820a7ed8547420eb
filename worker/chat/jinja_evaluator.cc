#include "worker/chat/jinja_evaluator.h"

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "common/base/status.h"
#include "worker/chat/jinja_limits.h"
#include "worker/chat/jinja_operators.h"
#include "worker/chat/jinja_print.h"

namespace tandem::jinja {
namespace {

// The size of a value without what its items hold, which is the cost of building it from them.
size_t ShallowBytes(const Value& value) {
  return value.text().size() + value.items().size() * kItemBytes;
}

class Evaluator {
 public:
  absl::StatusOr<std::string> Run(const Node& root, const Value::Members& variables) && {
    Scope& globals = scopes_.emplace_back();
    for (const auto& [name, value] : variables) globals[name] = value;
    const absl::Status status = Execute(root);
    if (!status.ok()) return WithContext(absl::StrCat("line ", line_), status);
    return std::move(out_);
  }

 private:
  using Scope = absl::flat_hash_map<std::string_view, Value>;

  absl::Status Spend(size_t steps, size_t bytes) {
    steps_ += steps;
    work_bytes_ += bytes;
    if (steps_ > kMaxSteps) return Invalid("rendering is over the limit of ", kMaxSteps, " steps");
    if (work_bytes_ <= kMaxWorkBytes) return absl::OkStatus();
    return Invalid("rendering is over the limit of ", kMaxWorkBytes >> 20, " MiB of work");
  }

  absl::Status Execute(const Node& node) {
    line_ = node.line;
    RETURN_IF_ERROR(Spend(1, 0));
    switch (node.type) {
      case Node::kScope:
        return ExecuteScope(node, {});
      case Node::kBlock:
        return ExecuteChildren(node);
      case Node::kFor:
        return ExecuteLoop(node);
      case Node::kIf:
        for (size_t i = 0; i < node.children.size(); i += 2) {
          ASSIGN_OR_RETURN(const Value condition, Evaluate(node.children[i]));
          if (condition.IsTrue()) return ExecuteChildren(node.children[i + 1]);
        }
        return absl::OkStatus();
      case Node::kBreak:
      case Node::kContinue:
        jump_ = &node;
        return absl::OkStatus();
      default:
        break;
    }
    ASSIGN_OR_RETURN(Value value, Evaluate(node.children.back()));
    if (node.type == Node::kOutput) {
      RETURN_IF_ERROR(Spend(0, value.bytes()));
      return AppendText(value, out_);
    }
    if (node.type == Node::kSetAttribute)
      return Lookup(node.children[0].name).SetMember(node.name, std::move(value));
    scopes_.back()[node.name] = std::move(value);
    return absl::OkStatus();
  }

  absl::Status ExecuteChildren(const Node& node) {
    for (const Node& child : node.children) {
      RETURN_IF_ERROR(Execute(child));
      if (jump_ != nullptr) break;
    }
    return absl::OkStatus();
  }

  absl::Status ExecuteScope(const Node& node, Scope scope) {
    for (const std::string& name : node.names) scope.try_emplace(name);
    RETURN_IF_ERROR(Spend(scope.size(), 0));
    scopes_.push_back(std::move(scope));
    RETURN_IF_ERROR(ExecuteChildren(node));
    scopes_.pop_back();
    return absl::OkStatus();
  }

  absl::StatusOr<Value> Iterate(const Value& iterable) {
    ASSIGN_OR_RETURN(Value list, iterable.ToList());
    if (!iterable.Is(Kind::kList)) RETURN_IF_ERROR(Spend(0, ShallowBytes(list)));
    return list;
  }

  absl::Status ExecuteLoop(const Node& node) {
    ASSIGN_OR_RETURN(const Value iterable, Evaluate(node.children[0]));
    ASSIGN_OR_RETURN(const Value list, Iterate(iterable));
    for (int64_t index = 0; index < std::ssize(list.items()); ++index) {
      line_ = node.line;
      const Value& item = list.items()[index];
      Scope scope = {{"loop", Value::Loop(list, index)}, {node.names[0], item}};
      if (node.names.size() > 1) {
        ASSIGN_OR_RETURN(const Value parts, Iterate(item));
        if (parts.items().size() != node.names.size()) {
          return Invalid("cannot unpack ", parts.items().size(), " values into ", node.names.size(),
                         " variables");
        }
        RETURN_IF_ERROR(Spend(node.names.size(), 0));
        for (size_t i = 0; i < node.names.size(); ++i) scope[node.names[i]] = parts.items()[i];
      }
      RETURN_IF_ERROR(ExecuteScope(node.children[1], std::move(scope)));
      const Node* jump = std::exchange(jump_, nullptr);
      if (jump != nullptr && jump->type == Node::kBreak) break;
    }
    return absl::OkStatus();
  }

  Value Lookup(std::string_view name) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
      work_bytes_ += name.size();
    }
    return Value::Text(name, Kind::kUndefined);
  }

  absl::StatusOr<Value> Evaluate(const Node& node) {
    RETURN_IF_ERROR(Spend(1, 0));
    if (node.type == Node::kLiteral) return node.value;
    if (node.type == Node::kVariable) return Lookup(node.name);
    if (node.type == Node::kAnd || node.type == Node::kOr || node.type == Node::kConditional) {
      ASSIGN_OR_RETURN(Value first, Evaluate(node.children[0]));
      if (node.type == Node::kConditional) return Evaluate(node.children[first.IsTrue() ? 1 : 2]);
      if (first.IsTrue() == (node.type == Node::kOr)) return first;
      return Evaluate(node.children[1]);
    }
    absl::InlinedVector<Value, 4> operands;
    for (const Node& child : node.children) {
      ASSIGN_OR_RETURN(operands.emplace_back(), Evaluate(child));
    }
    line_ = node.line;
    RETURN_IF_ERROR(Spend(0, ReadCost(node, operands)));
    ASSIGN_OR_RETURN(Value result, Apply(node, operands));
    const bool borrowed = node.type == Node::kAttribute || node.type == Node::kItem ||
                          (node.type == Node::kCall && node.builtin->shallow);
    if (!borrowed) RETURN_IF_ERROR(Spend(0, ShallowBytes(result)));
    RETURN_IF_ERROR(CheckSize(result.bytes()));
    return result;
  }

  // A bound on the bytes that Apply reads.
  static size_t ReadCost(const Node& node, Arguments operands) {
    if (node.type == Node::kOperator) return OperatorCost(node.name, operands[0], operands[1]);
    const bool deep = node.type == Node::kCall && !node.builtin->shallow;
    size_t bytes = 0;
    for (const Value& operand : operands) bytes += deep ? operand.bytes() : operand.text().size();
    return bytes;
  }

  static absl::StatusOr<Value> Apply(const Node& node, Arguments operands) {
    switch (node.type) {
      case Node::kNot:
        return Value::Bool(!operands[0].IsTrue());
      case Node::kOperator:
        return ApplyOperator(node.name, operands[0], operands[1]);
      case Node::kAttribute:
        return GetAttribute(operands[0], node.name);
      case Node::kItem:
        return GetItem(operands[0], operands[1]);
      case Node::kSlice:
        return GetSlice(operands[0], operands[1], operands[2], operands[3]);
      case Node::kSequence:
        return Value::Sequence(node.value.kind(), {operands.begin(), operands.end()});
      case Node::kMapping: {
        Value::Members members;
        for (size_t i = 0; i < operands.size(); i += 2) {
          if (!operands[i].Is(Kind::kString))
            return Invalid(operands[i].Describe(), " is not supported as a dict's key");
          members.emplace_back(operands[i].text(), operands[i + 1]);
        }
        return Value::Mapping(node.value.kind(), members);
      }
      default: {
        absl::StatusOr<Value> result = node.builtin->call(operands);
        if (!result.ok()) return WithContext(node.name, result.status());
        return result;
      }
    }
  }

  std::vector<Scope> scopes_;
  const Node* jump_ = nullptr;  // The `break` or `continue` that is leaving its loop's body.
  std::string out_;
  int line_ = 1;
  size_t steps_ = 0;
  size_t work_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::string> RenderTemplate(const Node& root, const Value::Members& variables) {
  return Evaluator().Run(root, variables);
}

}  // namespace tandem::jinja
