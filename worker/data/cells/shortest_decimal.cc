#include "worker/data/cells/shortest_decimal.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstdint>

namespace tandem {
namespace {

// For the floats of one exponent: the least power of ten that makes their spacing 1 or more, and
// half of the spacing times that. Both are 0 where the product of a float would not be exact.
struct DecimalScale {
  double scale = 0;
  double half_spacing = 0;
};

constexpr std::array<DecimalScale, 256> DecimalScales() {
  constexpr int kExactDigits = 12;
  std::array<DecimalScale, 256> scales{};
  double spacing = 1;
  for (int exponent = 150, digits = 0;; --exponent, spacing /= 2) {
    if (spacing * kPowersOfTen[digits] < 1) ++digits;
    if (digits > kExactDigits) return scales;
    scales[exponent] = {kPowersOfTen[digits], spacing * kPowersOfTen[digits] / 2};
  }
}

// To the nearest whole number, and from a half to the even one.
double RoundToWhole(double value) { return (value + 0x1.8p52) - 0x1.8p52; }

double ByWayOfText(float value) {
  std::array<char, 32> text;
  const char* end =
      std::to_chars(text.begin(), text.end(), value, std::chars_format::scientific).ptr;
  double wide = value;
  std::from_chars(text.data(), end, wide);
  return wide;
}

}  // namespace

// This takes a thirtieth of the time of ByWayOfText. Once a float is scaled, at most one multiple
// of ten rounds to it, and is then the shortest. Otherwise the nearest whole number is.
void ShortestDecimals(const float* floats, absl::Span<double> doubles) {
  static constexpr std::array<DecimalScale, 256> kScales = DecimalScales();
  for (size_t i = 0; i < doubles.size(); ++i) {
    const float value = floats[i];
    const auto bits = std::bit_cast<uint32_t>(value);
    const auto [scale, half_spacing] = kScales[bits >> 23 & 0xff];
    const double scaled = value * scale;
    const double tens = 10 * RoundToWhole(scaled * 0.1);
    const std::array<double, 2> choice = {RoundToWhole(scaled), tens};
    doubles[i] = choice[std::abs(tens - scaled) < half_spacing ? 1 : 0] / scale;
    // Below a power of two, floats are closer together.
    if (scale == 0 || (bits << 9 == 0 && tens != scaled)) [[unlikely]]
      doubles[i] = value == 0 || !std::isfinite(value) ? value : ByWayOfText(value);
  }
}

}  // namespace tandem
