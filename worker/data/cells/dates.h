// Dates and times, in the spellings that programs and spreadsheets write.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

namespace tandem {

// What a cell is in seconds since 1970 in UTC, or for a time of day since midnight. A time with no
// zone is taken for UTC.
struct DateReadings {
  bool is_date() const { return !std::isnan(day_first) || !std::isnan(month_first); }

  // Each is NaN if the cell is no date in that order. They are equal unless `depends_on_order`.
  double day_first = NAN;
  double month_first = NAN;
  // The day and the month are numbers before the year, as in 3/4/2025.
  bool depends_on_order = false;
  // As in 3.4.2025, which is never written with the month first.
  bool dotted = false;
  // The year has two digits, from 40 to 68, and may as well be past as future.
  bool unknown_century = false;
};

DateReadings ReadDate(std::string_view cell);

// Every reader of times rounds them by this, so that all give the same bits.
inline double SecondsOf(int64_t seconds, int64_t nanoseconds) {
  return static_cast<double>(seconds) + static_cast<double>(nanoseconds) / 1e9;
}

}  // namespace tandem
