#include "worker/chat/jinja_parser.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "common/base/status.h"
#include "worker/chat/jinja_lexer.h"
#include "worker/chat/jinja_limits.h"

namespace tandem::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;

// From the loosest binding to the tightest.
enum Precedence : int8_t {
  kOrLevel,
  kAndLevel,
  kNotLevel,
  kCompareLevel,
  kSumLevel,
  kConcatLevel,
  kProductLevel,
  kNoOperator = -1
};

// A recursive descent parser. Its methods leave their result in `node`.
class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  absl::StatusOr<Node> Run() {
    Node root = New(Node::kScope);
    RETURN_IF_ERROR(ReadStatements({}, root));
    return root;
  }

 private:
  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }

  bool At(Words words, size_t ahead = 0) const {
    const Token& token = Peek(ahead);
    return (token.type == Token::kName || token.type == Token::kSymbol) &&
           std::ranges::count(words, token.text) > 0;
  }

  bool Accept(std::string_view word) {
    if (!At({word})) return false;
    ++next_;
    return true;
  }

  template <typename... Parts>
  absl::Status Error(const Parts&... parts) const {
    return Invalid("line ", Peek().line, ": ", parts...);
  }

  absl::Status Unexpected(std::string_view wanted) const {
    if (Peek().type == Token::kEnd)
      return Error("expected ", wanted, " before the end of the template");
    return Error("expected ", wanted, " and found '", Peek().text.substr(0, kMaxNameBytes), "'");
  }

  absl::Status Expect(std::string_view word) {
    return Accept(word) ? absl::OkStatus() : Unexpected(absl::StrCat("'", word, "'"));
  }

  absl::Status ReadName(std::string& name) {
    if (Peek().type != Token::kName) return Unexpected("a name");
    name = tokens_[next_++].text;
    return absl::OkStatus();
  }

  Node New(Node::Type type, Value value = Value()) const {
    return {.type = type, .line = Peek().line, .value = std::move(value)};
  }

  absl::Status Add(Node& parent, Node child) const {
    parent.height = std::max(parent.height, child.height + 1);
    parent.children.push_back(std::move(child));
    if (parent.height <= kMaxTreeHeight) return absl::OkStatus();
    return Error("a chain of operations is over the limit of ", kMaxTreeHeight);
  }

  // Replaces `node` with a new node, whose first child it becomes.
  absl::Status Wrap(Node::Type type, Node& node) const {
    Node child = std::exchange(node, New(type));
    return Add(node, std::move(child));
  }

  absl::Status Descend() {
    return ++depth_ <= kMaxNesting ? absl::OkStatus() : Error(CheckDepth(depth_).message());
  }

  // Stops at the name of the first tag that is one of `ends`. Without any, reads to the end.
  absl::Status ReadStatements(Words ends, Node& block) {
    const absl::Cleanup ascend = [&] { --depth_; };
    RETURN_IF_ERROR(Descend());
    while (Peek().type != Token::kEnd) {
      Node node = New(Node::kOutput);
      if (Peek().type == Token::kText) {
        RETURN_IF_ERROR(Add(node, New(Node::kLiteral, Value::Text(Peek().text))));
        ++next_;
      } else if (Accept("{{")) {
        RETURN_IF_ERROR(AddExpression(node));
        RETURN_IF_ERROR(Expect("}}"));
      } else {
        RETURN_IF_ERROR(Expect("{%"));
        if (At(ends)) return absl::OkStatus();
        RETURN_IF_ERROR(ReadTag(node));
        RETURN_IF_ERROR(Expect("%}"));
      }
      RETURN_IF_ERROR(Add(block, std::move(node)));
    }
    return std::empty(ends) ? absl::OkStatus()
                            : Unexpected(absl::StrCat("{% ", *ends.begin(), " %}"));
  }

  absl::Status AddBody(Node::Type type, Words ends, Node& parent) {
    RETURN_IF_ERROR(Expect("%}"));
    Node body = New(type);
    RETURN_IF_ERROR(ReadStatements(ends, body));
    return Add(parent, std::move(body));
  }

  absl::Status ReadTag(Node& node) {
    if (Accept("if")) return ReadIf(node);
    if (Accept("for")) return ReadFor(node);
    if (Accept("set")) return ReadSet(node);
    if (Accept("generation")) {
      // transformers runs the body as a macro, which has a scope and cannot leave a loop.
      node.type = Node::kBlock;
      const bool was_in_loop = std::exchange(in_loop_, false);
      RETURN_IF_ERROR(AddBody(Node::kScope, {"endgeneration"}, node));
      in_loop_ = was_in_loop;
      return Expect("endgeneration");
    }
    if (in_loop_ && At({"break", "continue"})) {
      node.type = tokens_[next_++].text == "break" ? Node::kBreak : Node::kContinue;
      return absl::OkStatus();
    }
    const bool known =
        At({"break", "continue", "elif", "else", "endif", "endfor", "endgeneration"});
    return Error("the tag '", Peek().text, "' is not supported", known ? " in this place" : "");
  }

  absl::Status ReadIf(Node& node) {
    node.type = Node::kIf;
    do {
      RETURN_IF_ERROR(AddOperators(kOrLevel, node));
      RETURN_IF_ERROR(AddBody(Node::kBlock, {"endif", "elif", "else"}, node));
    } while (Accept("elif"));
    if (Accept("else")) {
      RETURN_IF_ERROR(Add(node, New(Node::kLiteral, Value::Bool(true))));
      RETURN_IF_ERROR(AddBody(Node::kBlock, {"endif"}, node));
    }
    return Expect("endif");
  }

  absl::Status ReadTarget(std::string& name) {
    if (At({"loop", "true", "false", "none", "True", "False", "None", "range", "namespace",
            "raise_exception"})) {
      return Error("assigning to '", Peek().text, "' is not supported");
    }
    return ReadName(name);
  }

  absl::Status ReadFor(Node& node) {
    node.type = Node::kFor;
    do {
      RETURN_IF_ERROR(ReadTarget(node.names.emplace_back()));
    } while (Accept(","));
    RETURN_IF_ERROR(Expect("in"));
    RETURN_IF_ERROR(AddOperators(kOrLevel, node));
    if (At({"if", "recursive"}))
      return Error("'", Peek().text, "' in the tag 'for' is not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    RETURN_IF_ERROR(AddBody(Node::kScope, {"endfor"}, node));
    in_loop_ = was_in_loop;
    return Expect("endfor");
  }

  absl::Status ReadSet(Node& node) {
    node.type = Node::kSet;
    RETURN_IF_ERROR(ReadTarget(node.name));
    if (Accept(".")) {
      node.type = Node::kVariable;
      RETURN_IF_ERROR(Wrap(Node::kSetAttribute, node));
      RETURN_IF_ERROR(ReadName(node.name));
    }
    if (!Accept("=")) return Error("the tag 'set' is supported only as `set name = value`");
    return AddExpression(node);
  }

  absl::Status AddExpression(Node& parent) {
    const absl::Cleanup ascend = [&] { --depth_; };
    RETURN_IF_ERROR(Descend());
    Node node;
    RETURN_IF_ERROR(ReadOperators(kOrLevel, node));
    while (Accept("if")) {
      RETURN_IF_ERROR(Wrap(Node::kConditional, node));
      RETURN_IF_ERROR(AddOperators(kOrLevel, node));
      std::swap(node.children[0], node.children[1]);
      RETURN_IF_ERROR(Accept("else") ? AddExpression(node) : Add(node, New(Node::kLiteral)));
    }
    return Add(parent, std::move(node));
  }

  absl::Status AddOperators(int level, Node& parent) {
    const absl::Cleanup ascend = [&] { --depth_; };
    RETURN_IF_ERROR(Descend());
    Node node;
    RETURN_IF_ERROR(ReadOperators(level, node));
    return Add(parent, std::move(node));
  }

  Precedence NextOperator() const {
    if (At({"or"})) return kOrLevel;
    if (At({"and"})) return kAndLevel;
    if (At({"==", "!=", "<", "<=", ">", ">=", "in"}) || (At({"not"}) && At({"in"}, 1)))
      return kCompareLevel;
    if (At({"+", "-"})) return kSumLevel;
    if (At({"~"})) return kConcatLevel;
    return At({"*", "//", "%", "/", "**"}) ? kProductLevel : kNoOperator;
  }

  // Reads operands that are joined by operators of precedence `lowest` or tighter.
  absl::Status ReadOperators(int lowest, Node& node) {
    if (lowest <= kNotLevel && Accept("not")) {
      node = New(Node::kNot);
      RETURN_IF_ERROR(AddOperators(kNotLevel, node));
    } else {
      RETURN_IF_ERROR(ReadOperand(node));
    }
    for (Precedence level = NextOperator(); level >= lowest; level = NextOperator()) {
      if (At({"/", "**"})) return Error("the operator '", Peek().text, "' is not supported");
      const bool negated = Accept("not");
      RETURN_IF_ERROR(
          Wrap(At({"or"}) ? Node::kOr : (At({"and"}) ? Node::kAnd : Node::kOperator), node));
      node.name = tokens_[next_++].text;
      RETURN_IF_ERROR(AddOperators(level + 1, node));
      if (negated) RETURN_IF_ERROR(Wrap(Node::kNot, node));
      if (level == kCompareLevel && NextOperator() == kCompareLevel)
        return Error("chained comparisons are not supported");
    }
    return absl::OkStatus();
  }

  // Reads a value with its sign, filters and tests.
  absl::Status ReadOperand(Node& node) {
    const bool negative = Accept("-");
    RETURN_IF_ERROR(ReadPostfix(node));
    if (negative) {
      RETURN_IF_ERROR(Wrap(Node::kOperator, node));
      node.name = "*";
      RETURN_IF_ERROR(Add(node, New(Node::kLiteral, Value::Int(-1))));
    }
    while (At({"|", "is"})) {
      const bool test = tokens_[next_++].text == "is";
      const bool negated = test && Accept("not");
      RETURN_IF_ERROR(Wrap(Node::kCall, node));
      RETURN_IF_ERROR(ReadCall(test ? "test" : "filter", node));
      if (negated) RETURN_IF_ERROR(Wrap(Node::kNot, node));
    }
    return absl::OkStatus();
  }

  // Reads a primary with its attributes, method calls and subscripts.
  absl::Status ReadPostfix(Node& node) {
    RETURN_IF_ERROR(ReadPrimary(node));
    while (true) {
      if (Accept("[")) {
        RETURN_IF_ERROR(ReadSubscript(node));
      } else if (!Accept(".")) {
        return At({"("}) ? Error("calling the value of an expression is not supported")
                         : absl::OkStatus();
      } else if (At({"("}, 1)) {
        RETURN_IF_ERROR(Wrap(Node::kCall, node));
        RETURN_IF_ERROR(ReadCall("method", node));
      } else {
        RETURN_IF_ERROR(Wrap(Node::kAttribute, node));
        RETURN_IF_ERROR(ReadName(node.name));
      }
    }
  }

  absl::Status ReadSubscript(Node& node) {
    RETURN_IF_ERROR(Wrap(Node::kItem, node));
    const Node none = New(Node::kLiteral, Value(Kind::kNone));
    RETURN_IF_ERROR(At({":"}) ? Add(node, none) : AddExpression(node));
    if (At({":"})) node.type = Node::kSlice;
    while (node.type == Node::kSlice && node.children.size() < 4) {
      RETURN_IF_ERROR(Accept(":") && !At({":", "]"}) ? AddExpression(node) : Add(node, none));
    }
    return Expect("]");
  }

  // Calls `read_item` for each item of a comma-separated list, and takes `closer`.
  template <typename ReadItem>
  absl::Status ReadItems(std::string_view closer, ReadItem read_item) {
    while (!Accept(closer)) {
      RETURN_IF_ERROR(read_item());
      if (!Accept(",")) return Expect(closer);
    }
    return absl::OkStatus();
  }

  absl::Status ReadPrimary(Node& node) {
    node = New(Node::kLiteral);
    if (Peek().type == Token::kName) return ReadNamed(node);
    if (At({"(", "[", "{"})) return ReadBrackets(node);
    if (Peek().type == Token::kInteger) {
      int64_t integer = 0;
      if (At({"."}, 1) || !absl::SimpleAtoi(Peek().text, &integer) ||
          absl::StrCat(integer) != Peek().text) {
        return Error("numbers other than decimal 64-bit integers are not supported");
      }
      ++next_;
      node.value = Value::Int(integer);
      return absl::OkStatus();
    }
    if (Peek().type != Token::kString) return Unexpected("an expression");
    std::string text;
    while (Peek().type == Token::kString) text += tokens_[next_++].text;
    node.value = Value::Text(text);
    return absl::OkStatus();
  }

  absl::Status ReadBrackets(Node& node) {
    if (Accept("{")) {
      node = New(Node::kMapping, Value(Kind::kDict));
      return ReadItems("}", [&] {
        RETURN_IF_ERROR(AddExpression(node));
        RETURN_IF_ERROR(Expect(":"));
        return AddExpression(node);
      });
    }
    const bool round = tokens_[next_++].text == "(";
    node = New(Node::kSequence, Value(round ? Kind::kTuple : Kind::kList));
    RETURN_IF_ERROR(ReadItems(round ? ")" : "]", [&] { return AddExpression(node); }));
    if (round && node.children.size() == 1 &&
        (tokens_[next_ - 2].type != Token::kSymbol || tokens_[next_ - 2].text != ",")) {
      Node inner = std::move(node.children[0]);
      node = std::move(inner);
    }
    return absl::OkStatus();
  }

  // Reads a constant, a variable or a function call.
  absl::Status ReadNamed(Node& node) {
    if (At({"namespace"}) && At({"("}, 1)) {
      next_ += 2;
      node = New(Node::kMapping, Value(Kind::kNamespace));
      return ReadItems(")", [&] {
        if (Peek().type != Token::kName || !At({"="}, 1))
          return Error("the function 'namespace' supports only keyword arguments");
        RETURN_IF_ERROR(Add(node, New(Node::kLiteral, Value::Text(Peek().text))));
        next_ += 2;
        return AddExpression(node);
      });
    }
    if (At({"("}, 1)) {
      node.type = Node::kCall;
      return ReadCall("function", node);
    }
    if (At({"self", "dict", "lipsum", "cycler", "joiner"}))
      return Error("the global '", Peek().text, "' is not supported");
    if (At({"true", "True", "false", "False"})) {
      node.value = Value::Bool(At({"true", "True"}));
    } else if (At({"none", "None"})) {
      node.value = Value(Kind::kNone);
    } else if (At({"range", "namespace", "raise_exception"})) {
      node.value = Value(Kind::kFunction);
    } else {
      node.type = Node::kVariable;
    }
    return ReadName(node.name);
  }

  // Reads a built-in's name and arguments, and adds one child to `node` for each parameter.
  absl::Status ReadCall(std::string_view category, Node& node) {
    node.builtin = FindBuiltin(category, Peek().text);
    const std::string title = absl::StrCat("the ", category, " '", Peek().text, "'");
    if (Peek().type == Token::kName && node.builtin == nullptr)
      return Error(title, " is not supported");
    RETURN_IF_ERROR(ReadName(node.name));
    const auto& parameters = node.builtin->parameters;
    const size_t count = parameters.size() - std::ranges::count(parameters, "");
    const size_t first = node.children.size();
    node.children.resize(first + count, New(Node::kLiteral, Value(Kind::kOmitted)));
    const auto omitted = [&](size_t i) {
      return node.children[first + i].value.Is(Kind::kOmitted);
    };
    const auto bind_last_child = [&](size_t i) {
      node.children[first + i] = std::move(node.children.back());
      node.children.pop_back();
      return absl::OkStatus();
    };
    size_t position = 0;
    const auto read_argument = [&] {
      size_t i = position++;
      if (Peek().type == Token::kName && At({"="}, 1)) {
        i = std::ranges::find(parameters, Peek().text) - parameters.begin();
        if (i >= count) return Error(title, " does not support the argument '", Peek().text, "'");
        position = count;
        next_ += 2;
      }
      if (i >= count || !omitted(i)) return Error(title, " does not support this many arguments");
      RETURN_IF_ERROR(AddExpression(node));
      return bind_last_child(i);
    };
    if (Accept("(")) {
      RETURN_IF_ERROR(ReadItems(")", read_argument));
    } else if (category == "test" && count > 0) {  // As in `x is equalto 1`.
      Node argument;
      RETURN_IF_ERROR(ReadPostfix(argument));
      RETURN_IF_ERROR(Add(node, std::move(argument)));
      RETURN_IF_ERROR(bind_last_child(0));
    } else if (category == "test" && At({"if", "in", "is", "not"})) {
      // Jinja would take the word for the test's argument, and fail.
      return Error(title, " needs parentheses around it before '", Peek().text, "'");
    }
    for (size_t i = 0; i < node.builtin->required; ++i) {
      if (omitted(i)) return Error(title, " lacks an argument");
    }
    if ((node.name != "select" && node.name != "reject") || omitted(0)) return absl::OkStatus();
    return CheckNamedTest(node.children[first].value, /*has_argument=*/!omitted(1));
  }

  // Checks the test that `select` or `reject` applies.
  absl::Status CheckNamedTest(const Value& name, bool has_argument) const {
    if (!name.Is(Kind::kString)) return Error("a test must be named by a string literal");
    const Builtin* test = FindBuiltin("test", name.text());
    if (test == nullptr) return Error("the test '", name.text(), "' is not supported");
    if (has_argument != (test->required > 0))
      return Error("the test '", name.text(), "' has the wrong number of arguments");
    return absl::OkStatus();
  }

  const std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
  bool in_loop_ = false;
};

// Jinja binds names when it compiles. If a scope's first mention of a name is an assignment outside
// any `if`, and no enclosing scope mentions the name, then it is undefined until that assignment,
// even in an earlier loop and even if the caller passes it. This class lists such names.
class ScopeResolver {
 public:
  void Resolve(Node& scope, const std::vector<std::string>& parameters) {
    mentioned_.emplace_back(parameters.begin(), parameters.end());
    std::vector<std::pair<Node*, const Node*>> inner_scopes;
    Visit(scope, /*conditional=*/false, scope, inner_scopes);
    for (const auto& [inner, parent] : inner_scopes) {
      Resolve(*inner, parent->type == Node::kFor ? parent->names : std::vector<std::string>());
    }
    mentioned_.pop_back();
  }

 private:
  void Visit(Node& node, bool conditional, Node& scope,
             std::vector<std::pair<Node*, const Node*>>& inner_scopes) {
    for (Node& child : node.children) {
      if (child.type == Node::kScope) {
        inner_scopes.emplace_back(&child, &node);
      } else {
        Visit(child, conditional || node.type == Node::kIf, scope, inner_scopes);
      }
    }
    if (node.type == Node::kSet && !conditional &&
        std::ranges::none_of(mentioned_,
                             [&](const auto& names) { return names.contains(node.name); })) {
      scope.names.push_back(node.name);
    }
    if (node.type == Node::kSet || node.type == Node::kVariable)
      mentioned_.back().insert(node.name);
  }

  std::vector<absl::flat_hash_set<std::string>> mentioned_;  // One set for each enclosing scope.
};

}  // namespace

absl::StatusOr<Node> ParseTemplate(std::string_view source) {
  ASSIGN_OR_RETURN(std::vector<Token> tokens, Tokenize(source));
  ASSIGN_OR_RETURN(Node root, Parser(std::move(tokens)).Run());
  ScopeResolver().Resolve(root, {});
  return root;
}

}  // namespace tandem::jinja
