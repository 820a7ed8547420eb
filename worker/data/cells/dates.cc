#include "worker/data/cells/dates.h"

#include <array>
#include <chrono>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/types/span.h"

namespace tandem {
namespace {

constexpr std::array<std::string_view, 12> kMonths = {
    "january", "february", "march",     "april",   "may",      "june",
    "july",    "august",   "september", "october", "november", "december"};
constexpr std::array<std::string_view, 7> kWeekdays = {
    "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"};

struct Digits {
  int value = 0;
  int count = 0;
};

struct TimeOfDay {
  // From midnight in UTC, so it may lie outside the day.
  int64_t seconds = 0;
  int64_t nanoseconds = 0;
  // It has seconds, AM or PM, and so is not a score or a ratio.
  bool unmistakable = false;
};

// Each Take removes what it names from the front of the text, if that is there.
class DateScanner {
 public:
  explicit DateScanner(std::string_view text) : rest_(text) {}

  bool done() const { return rest_.empty(); }

  Digits TakeDigits(int most) {
    Digits digits;
    for (; digits.count < most && !done() && absl::ascii_isdigit(rest_[0]); ++digits.count) {
      digits.value = 10 * digits.value + (rest_[0] - '0');
      rest_.remove_prefix(1);
    }
    return digits;
  }

  // Returns the character, or 0.
  char TakeOneOf(std::string_view characters) {
    for (const char c : characters) {
      if (!rest_.starts_with(c)) continue;
      rest_.remove_prefix(1);
      return c;
    }
    return 0;
  }

  bool TakeWord(std::string_view word) {
    if (!absl::StartsWithIgnoreCase(rest_, word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  // Spaces, and any of `marks` among them.
  void TakeGap(std::string_view marks = "") {
    while (!done() && (TakeOneOf(" ") != 0 || TakeOneOf(marks) != 0 ||
                       (rest_[0] < 0 && (TakeWord("\xC2\xA0") || TakeWord("\xE2\x80\xAF"))))) {
    }
  }

  // The place from 1 of a name that is given in full or by its first three letters, or 0.
  int TakeName(absl::Span<const std::string_view> names) {
    if (done() || !absl::ascii_isalpha(rest_[0])) return 0;
    for (int i = 0; i < std::ssize(names); ++i) {
      if (TakeWord(names[i]) || (names[i] == "september" && TakeWord("sept")) ||
          TakeWord(names[i].substr(0, 3))) {
        return i + 1;
      }
    }
    return 0;
  }

  void TakeOrdinalEnding() {
    for (const char* ending : {"st", "nd", "rd", "th"}) {
      if (TakeWord(ending)) return;
    }
  }

  // Nothing unless it ends the text.
  std::optional<TimeOfDay> TakeTime() {
    Digits hour = TakeDigits(2);
    if (hour.count == 0 || TakeOneOf(":") == 0) return std::nullopt;
    const Digits minute = TakeDigits(2);
    TimeOfDay time{.unmistakable = TakeOneOf(":") != 0};
    const Digits second = time.unmistakable ? TakeDigits(2) : Digits{0, 2};
    if (time.unmistakable && TakeOneOf(".,") != 0) {
      const Digits fraction = TakeDigits(9);
      time.nanoseconds = fraction.value;
      for (int i = fraction.count; i < 9; ++i) time.nanoseconds *= 10;
    }
    TakeGap();
    if (const bool afternoon = TakeWord("pm"); afternoon || TakeWord("am")) {
      if (hour.value < 1 || hour.value > 12) return std::nullopt;
      hour.value = hour.value % 12 + (afternoon ? 12 : 0);
      time.unmistakable = true;
    }
    const std::optional<int> offset = TakeZone();
    if (!done() || !offset.has_value() || minute.count != 2 || second.count != 2 ||
        hour.value > 23 || minute.value > 59 || second.value > 60) {
      return std::nullopt;
    }
    time.seconds = 3600 * hour.value + 60 * minute.value + second.value - *offset;
    return time;
  }

 private:
  // Its seconds east of UTC.
  std::optional<int> TakeZone() {
    TakeGap();
    if (done() || TakeWord("z")) return 0;
    if (!TakeWord("utc")) TakeWord("gmt");
    const char sign = TakeOneOf("+-");
    if (sign == 0) return 0;
    const Digits hours = TakeDigits(2);
    TakeOneOf(":");
    const Digits minutes = TakeDigits(2);
    if (hours.count == 0 || hours.value > 15 || minutes.count == 1 || minutes.value > 59)
      return std::nullopt;
    return (sign == '-' ? -60 : 60) * (60 * hours.value + minutes.value);
  }

  std::string_view rest_;
};

// With `depends_on_order`, the day and the month may be each other's.
struct DateParts {
  Digits year;
  int month = 0;
  int day = 0;
  bool depends_on_order = false;
  bool dotted = false;
};

// "January 14th, 2025", or "Jan 2025" for its first day.
std::optional<DateParts> TakeDateAfterMonth(DateScanner& text, int month) {
  text.TakeGap("-/.");
  const Digits first = text.TakeDigits(4);
  if (first.count == 4) return DateParts{first, month, 1};
  text.TakeOrdinalEnding();
  text.TakeGap("-/,");
  return DateParts{text.TakeDigits(4), month, first.value};
}

std::optional<DateParts> TakeDate(DateScanner& text) {
  if (text.TakeName(kWeekdays) != 0) text.TakeGap(",.");
  if (const int month = text.TakeName(kMonths)) return TakeDateAfterMonth(text, month);
  const Digits first = text.TakeDigits(4);
  if (first.count == 0 || first.count == 3) return std::nullopt;
  if (first.count == 4 && text.TakeWord("年")) {
    const Digits month = text.TakeDigits(2);
    const Digits day = text.TakeWord("月") ? text.TakeDigits(2) : Digits();
    if (!text.TakeWord("日")) return std::nullopt;
    return DateParts{first, month.value, day.value};
  }
  const char mark = text.TakeOneOf("-/.");
  if (const Digits second = text.TakeDigits(2); second.count > 0) {
    if (mark == 0 || text.TakeOneOf({&mark, 1}) == 0) return std::nullopt;
    const Digits third = text.TakeDigits(first.count == 4 ? 2 : 4);
    if (first.count == 4) return DateParts{first, second.value, third.value};
    // 1.2.10 is a version, and 1-2-10 a code.
    if (mark != '/' && third.count == 2 && first.count + second.count < 4) return std::nullopt;
    return DateParts{third, second.value, first.value, /*depends_on_order=*/true, mark == '.'};
  }
  text.TakeOrdinalEnding();
  text.TakeGap();
  const int month = text.TakeName(kMonths);
  text.TakeGap("-/.,");
  const Digits last = text.TakeDigits(4);
  if (first.count == 4) return DateParts{first, month, last.value};
  return DateParts{last, month, first.value};
}

double SecondsAt(int year, int month, int day, const TimeOfDay& time) {
  if (month > 12 || day > 31) return NAN;
  const std::chrono::year_month_day date{std::chrono::year(year), std::chrono::month(month),
                                         std::chrono::day(day)};
  if (!date.ok()) return NAN;
  const int64_t days = std::chrono::sys_days(date).time_since_epoch().count();
  return SecondsOf(86400 * days + time.seconds, time.nanoseconds);
}

}  // namespace

DateReadings ReadDate(std::string_view cell) {
  if (const std::optional<TimeOfDay> time = DateScanner(cell).TakeTime()) {
    const double seconds = time->unmistakable ? SecondsOf(time->seconds, time->nanoseconds) : NAN;
    return {seconds, seconds};
  }
  DateScanner text(cell);
  const std::optional<DateParts> date = TakeDate(text);
  if (!date.has_value() || (date->year.count != 2 && date->year.count != 4)) return {};
  std::optional<TimeOfDay> time = TimeOfDay();
  if (!text.done()) {
    text.TakeGap("T,");
    if (text.TakeWord("at")) text.TakeGap();
    time = text.TakeTime();
    if (!time.has_value()) return {};
  }
  const auto [written, digits] = date->year;
  const int year = digits == 4 ? written : written + (written < 69 ? 2000 : 1900);
  const double seconds = SecondsAt(year, date->month, date->day, *time);
  return {seconds,
          date->depends_on_order ? SecondsAt(year, date->day, date->month, *time) : seconds,
          date->depends_on_order, date->dotted, digits == 2 && written >= 40 && written < 69};
}

}  // namespace tandem
