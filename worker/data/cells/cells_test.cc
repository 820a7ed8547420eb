#include <bit>
#include <charconv>
#include <cstdlib>
#include <ctime>
#include <random>
#include <vector>

#include "tests/support/expect.h"
#include "worker/data/cells/dates.h"
#include "worker/data/cells/grouped_digits.h"
#include "worker/data/cells/shortest_decimal.h"

namespace tandem {
namespace {

TEST(Dates, AreWhatTheCLibraryWrote) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    // From 1969 to 2039, which two digits tell apart.
    const time_t instant = static_cast<time_t>(random() % 2'200'000'000) - 30'000'000;
    const time_t midnight = instant - (instant % 86400 + 86400) % 86400;
    tm parts{};
    gmtime_r(&instant, &parts);
    const auto read = [&](const char* format) {
      std::array<char, 80> text{};
      strftime(text.data(), text.size(), format, &parts);
      return ReadDate(text.data());
    };
    for (const char* format :
         {"%F", "%Y/%-m/%-d", "%Y.%m.%d", "%d.%m.%Y", "%-d/%-m/%y", "%d-%m-%Y", "%d-%b-%y",
          "%-d %B %Y", "%b %-d, %Y", "%A, %B %d, %Y", "%Y-%b-%d", "%d%^b%Y", "%Y年%-m月%-d日"}) {
      EXPECT_EQ(read(format).day_first, midnight) << format;
    }
    for (const char* format : {"%F %T", "%FT%TZ", "%FT%T.000000000+0000", "%F %T+00", "%F %T UTC",
                               "%a, %d %b %Y %T GMT", "%D %T", "%-m/%-d/%Y, %-I:%M:%S %p"}) {
      EXPECT_EQ(read(format).month_first, instant) << format;
    }
    EXPECT_EQ(read("%T").day_first, instant - midnight);
  }
}

TEST(Dates, HaveZonesAndFractions) {
  EXPECT_EQ(ReadDate("1970-01-02 05:30:00.25+05:30").day_first, 86400.25);
  EXPECT_EQ(ReadDate("1969-12-31T16:00-08").day_first, 0);
  EXPECT_EQ(ReadDate("January 2nd, 1970").day_first, 86400);
  EXPECT_EQ(ReadDate("Feb 1970").day_first, 31 * 86400);
}

TEST(Dates, ShowWhatIsInDoubt) {
  const DateReadings both = ReadDate("01/02/1970");
  EXPECT_EQ(both.day_first, 31 * 86400);
  EXPECT_EQ(both.month_first, 86400);
  EXPECT_TRUE(std::isnan(ReadDate("13/02/1970").month_first));
  EXPECT_TRUE(ReadDate("1/2/55").unknown_century);
  for (const char* other : {"", "20250114", "2025-02-30", "2025-01", "1.2.10", "16:10", "May",
                            "Mark 5", "Jan-25", "3/4", "1.234.567", "2025-01-14 EST",
                            "2025-01-14 25:00", "555-12-1234", "10.0.0.1", "A/5 21171"}) {
    EXPECT_FALSE(ReadDate(other).is_date()) << other;
  }
}

TEST(GroupedDigits, AreJoinedOnlyWhereTheGroupsAreRight) {
  for (const char* cell : {"1,234,567.5", "1 234 567.5", "1'234'567.5", "+12,34,567.5",
                           "1\u202F234\u202F567.5", "1234567.5"}) {
    EXPECT_EQ(Ungrouped(cell, '.'), "1234567.5") << cell;
  }
  EXPECT_EQ(Ungrouped("−1.234,5", ','), "-1234.5");
  for (const char* cell : {"1,5", "1234,567", "0,123", "1,23,456,789", ",123", "1,234,", "--5"})
    EXPECT_EQ(Ungrouped(cell, '.'), std::nullopt) << cell;
  EXPECT_EQ(Ungrouped("1.5", ','), std::nullopt);
  EXPECT_EQ(Ungrouped("1 234.5", ','), std::nullopt);
}

TEST(ShortestDecimals, AreWhatPrintingAndParsingGive) {
  std::vector<float> floats = {0, 0.1F, -2.5F, 16777216, 1e-45F, 3.4e38F};
  for (int exponent = -60; exponent < 40; ++exponent) floats.push_back(std::ldexp(1.0F, exponent));
  for (int i = 0; i < 20000; ++i) floats.push_back(static_cast<float>(i / 1000.0));
  for (uint64_t bits = 0x30000000; bits < 0x4d000000; bits += 2477)
    floats.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits | bits << 31)));
  std::vector<double> doubles(floats.size());
  ShortestDecimals(floats.data(), absl::MakeSpan(doubles));
  for (size_t i = 0; i < floats.size(); ++i) {
    std::array<char, 32> text{};
    std::to_chars(text.begin(), text.end(), floats[i], std::chars_format::scientific);
    ASSERT_EQ(doubles[i], std::strtod(text.data(), nullptr)) << text.data();
  }
}

}  // namespace
}  // namespace tandem
