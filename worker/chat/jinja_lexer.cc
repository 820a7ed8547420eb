#include "worker/chat/jinja_lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "worker/chat/jinja_limits.h"
#include "worker/chat/jinja_text.h"
#include "worker/data/utf8.h"

namespace tandem::jinja {
namespace {

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  absl::StatusOr<std::vector<Token>> Run() && {
    while (!rest_.empty()) {
      const absl::Status status = ReadTextAndTag();
      if (!status.ok()) return WithContext(absl::StrCat("line ", line_), status);
    }
    Emit(Token::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void Emit(Token::Type type, std::string_view text) {
    tokens_.push_back({type, std::string(text), line_});
  }

  std::string_view Take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void SkipSpace() { Take(rest_.size() - Strip(rest_, Side::kLeft).size()); }

  absl::Status ReadTextAndTag() {
    size_t start = rest_.find('{');
    while (start < rest_.size() && rest_.substr(start + 1, 1).find_first_of("{%#") != 0) {
      start = rest_.find('{', start + 1);
    }
    const bool starts_line =
        rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
    std::string_view text = Take(start);
    const std::string_view opener = Take(2);
    if (absl::ConsumePrefix(&rest_, "-")) {
      text = Strip(text, Side::kRight);
    } else if (!absl::ConsumePrefix(&rest_, "+") && (opener == "{%" || opener == "{#")) {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && Strip(text.substr(last_line), Side::kLeft).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) Emit(Token::kText, text);
    if (opener.empty()) return absl::OkStatus();
    if (opener == "{#") return SkipComment();
    Emit(Token::kSymbol, opener);
    return ReadTag(opener == "{{" ? "}}" : "%}");
  }

  // Takes `closer` if it comes next, with its sign and the white space that it removes.
  bool TakeCloser(std::string_view closer) {
    const bool block = closer != "}}";
    const bool minus = rest_.starts_with('-');
    const bool has_sign = minus || (block && rest_.starts_with('+'));
    if (!rest_.substr(has_sign ? 1 : 0).starts_with(closer)) return false;
    if (closer != "#}") Emit(Token::kSymbol, closer);
    Take(has_sign ? 3 : 2);
    if (minus) SkipSpace();
    if (block && !has_sign && rest_.starts_with('\n')) Take(1);
    return true;
  }

  absl::Status SkipComment() {
    if (!absl::StrContains(rest_, "#}")) return Invalid("the comment has no closing #}");
    while (!TakeCloser("#}")) Take(1);
    return absl::OkStatus();
  }

  absl::Status ReadTag(std::string_view closer) {
    int open_braces = 0;  // The }} that ends two nested dicts does not end the tag.
    for (SkipSpace(); open_braces > 0 || !TakeCloser(closer); SkipSpace()) {
      if (rest_.empty()) return Invalid("the tag has no closing ", closer);
      const char first = rest_[0];
      if (first == '"' || first == '\'') {
        RETURN_IF_ERROR(ReadString());
      } else if (absl::ascii_isalnum(first) || first == '_') {
        const auto end =
            std::ranges::find_if(rest_, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; });
        const std::string_view word = Take(end - rest_.begin());
        if (word.size() > kMaxNameBytes)
          return Invalid("a name is over the limit of ", kMaxNameBytes, " bytes");
        Emit(absl::ascii_isdigit(first) ? Token::kInteger : Token::kName, word);
      } else if (absl::StrContains("+-*/%~<>=!()[]{}.,:|", first)) {
        open_braces += (first == '{' ? 1 : 0) - (first == '}' ? 1 : 0);
        constexpr std::string_view kPairs[] = {"==", "!=", "<=", ">=", "//", "**"};
        Emit(Token::kSymbol, Take(std::ranges::count(kPairs, rest_.substr(0, 2)) > 0 ? 2 : 1));
      } else {
        return Invalid("unexpected character '", ToUtf8(TakeCodePoint(rest_)), "'");
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!absl::ConsumePrefix(&rest_, quote)) {
      if (rest_.empty() || rest_ == "\\") return Invalid("the string has no closing quote");
      if (absl::ConsumePrefix(&rest_, "\\")) {
        RETURN_IF_ERROR(ReadEscape(text));
      } else {
        text += Take(1);
      }
    }
    Emit(Token::kString, text);
    return absl::OkStatus();
  }

  // Decodes what follows a backslash, as Python does.
  absl::Status ReadEscape(std::string& text) {
    const char letter = rest_[0];
    const bool octal = letter >= '0' && letter <= '7';
    if (!octal) Take(1);
    const size_t hex_digits = letter == 'x' ? 2 : (letter == 'u' ? 4 : (letter == 'U' ? 8 : 0));
    if (octal || hex_digits > 0) {
      const std::string_view digits = rest_.substr(0, octal ? 3 : hex_digits);
      uint32_t point = 0;
      const size_t used =
          std::from_chars(digits.data(), digits.data() + digits.size(), point, octal ? 8 : 16).ptr -
          digits.data();
      if (used < hex_digits || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff)) {
        return Invalid("the escape \\", std::string(1, letter),
                       " does not give a Unicode character");
      }
      Take(used);
      text += ToUtf8(point);
    } else if (const size_t i = std::string_view("\\'\"abfnrtv").find(letter);
               i != std::string_view::npos) {
      text += "\\'\"\a\b\f\n\r\t\v"[i];
    } else if (letter == 'N' || !absl::ascii_isascii(letter)) {
      return Invalid("a backslash before N or a non-ASCII character is not supported");
    } else if (letter != '\n') {
      text += {'\\', letter};
    }
    return absl::OkStatus();
  }

  const std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

absl::StatusOr<std::vector<Token>> Tokenize(std::string_view source) {
  if (source.size() > kMaxSourceBytes)
    return Invalid("the source is over the limit of ", kMaxSourceBytes >> 20, " MiB");
  if (!IsUtf8(source)) return Invalid("the source is not valid UTF-8");
  const std::string text = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  return Lexer(absl::StripSuffix(text, "\n")).Run();
}

}  // namespace tandem::jinja
