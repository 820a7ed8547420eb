#include "worker/chat/jinja_print.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "utf8proc.h"
#include "worker/data/utf8.h"

namespace tandem::jinja {
namespace {

std::string FloatText(double value, bool json) {
  if (std::isnan(value)) return json ? "NaN" : "nan";
  if (std::isinf(value)) return absl::StrCat(value < 0 ? "-" : "", json ? "Infinity" : "inf");
  const bool fixed = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  char digits[32];
  const std::string text(digits, std::to_chars(digits, std::end(digits), value, format).ptr);
  return fixed && !absl::StrContains(text, '.') ? text + ".0" : text;
}

// As str.isprintable().
bool IsPrintable(char32_t point) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(point));
  return point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// Writes JSON, or what repr() gives, which differs in little but how it spells scalars.
struct Printer {
  absl::Status Print(const Value& value, size_t depth) {
    RETURN_IF_ERROR(CheckSize(out.size()));  // The indent before the value may have been wide.
    if (value.IsListOrTuple() || value.Is(Kind::kDict)) return PrintContainer(value, depth);
    if (value.Is(Kind::kString)) return PrintString(value.text());
    if (value.Is(Kind::kNone)) {
      out += json ? "null" : "None";
    } else if (value.Is(Kind::kBool)) {
      out += value.IsTrue() ? (json ? "true" : "True") : (json ? "false" : "False");
    } else if (value.Is(Kind::kInt)) {
      absl::StrAppend(&out, value.integer());
    } else if (value.Is(Kind::kFloat)) {
      out += FloatText(static_cast<double>(value.number()), json);
    } else if (value.Is(Kind::kUndefined) && !json) {
      out += "Undefined";
    } else {
      return Invalid("cannot write ", value.Describe(), json ? " as JSON" : " as text");
    }
    return CheckSize(out.size());
  }

  absl::Status PrintContainer(const Value& value, size_t depth) {
    const bool dict = value.Is(Kind::kDict);
    const bool tuple = value.Is(Kind::kTuple) && !json;
    const std::string_view brackets = dict ? "{}" : (tuple ? "()" : "[]");
    std::vector<Value> items(value.items().begin(), value.items().end());
    if (dict && style.sort_keys) std::ranges::sort(items, {}, &Value::text);
    out += brackets[0];
    for (const Value& item : items) {
      if (&item != items.data()) out += style.item_separator;
      BreakLine(depth + 1);
      RETURN_IF_ERROR(Print(item, depth + 1));
      if (!dict) continue;
      out += style.key_separator;
      RETURN_IF_ERROR(Print(*value.Member(item.text()), depth + 1));
    }
    if (tuple && items.size() == 1) out += ',';
    if (!items.empty()) BreakLine(depth);
    out += brackets[1];
    return CheckSize(out.size());
  }

  absl::Status PrintString(std::string_view text) {
    constexpr std::u32string_view kControls = U"\n\r\t\b\f";
    const char quote =
        json || (absl::StrContains(text, '\'') && !absl::StrContains(text, '"')) ? '"' : '\'';
    out += quote;
    while (!text.empty()) {
      const char32_t point = TakeCodePoint(text);
      if (point == '\\' || point == static_cast<char32_t>(quote)) {
        out += {'\\', static_cast<char>(point)};
      } else if (json ? point >= ' ' && (point < 0x7f || !style.ensure_ascii)
                      : IsPrintable(point)) {
        out += ToUtf8(point);
      } else if (const size_t control = kControls.find(point); control < (json ? 5 : 3)) {
        out += {'\\', "nrtbf"[control]};
      } else {
        PrintEscape(point);
        RETURN_IF_ERROR(CheckSize(out.size()));
      }
    }
    out += quote;
    return CheckSize(out.size());
  }

  void PrintEscape(uint32_t point) {
    if (!json && point <= 0xff) {
      absl::StrAppend(&out, "\\x", absl::Hex(point, absl::kZeroPad2));
    } else if (point <= 0xffff) {
      absl::StrAppend(&out, "\\u", absl::Hex(point, absl::kZeroPad4));
    } else if (!json) {
      absl::StrAppend(&out, "\\U", absl::Hex(point, absl::kZeroPad8));
    } else {  // A UTF-16 surrogate pair.
      PrintEscape(0xd800 + ((point - 0x10000) >> 10));
      PrintEscape(0xdc00 + (point & 0x3ff));
    }
  }

  void BreakLine(size_t depth) {
    if (style.indent) out.append("\n").append(*style.indent * depth, ' ');
  }

  bool json;
  JsonStyle style;
  std::string& out;
};

}  // namespace

absl::Status AppendText(const Value& value, std::string& out) {
  if (value.Is(Kind::kUndefined)) return absl::OkStatus();
  if (!value.Is(Kind::kString)) return Printer{false, {}, out}.Print(value, 0);
  out += value.text();
  return CheckSize(out.size());
}

absl::Status AppendJson(const Value& value, const JsonStyle& style, std::string& out) {
  return Printer{true, style, out}.Print(value, 0);
}

}  // namespace tandem::jinja
