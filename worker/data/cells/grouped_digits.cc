#include "worker/data/cells/grouped_digits.h"

#include <algorithm>
#include <array>

#include "absl/container/inlined_vector.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace tandem {
namespace {

constexpr std::string_view kTypesetMinus = "−";

// With the no-break, the narrow no-break and the thin space.
constexpr std::array<std::string_view, 8> kSeparators = {
    ",", ".", " ", "'", "’", "\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x89"};

std::string_view TakeDigitRun(std::string_view& text) {
  const std::string_view digits =
      text.substr(0, std::ranges::find_if_not(text, absl::ascii_isdigit) - text.begin());
  text.remove_prefix(digits.size());
  return digits;
}

// The last group has three digits. Those between have three, or in India two.
bool AreGroups(absl::Span<const size_t> sizes, bool commas) {
  const size_t usual = commas && sizes.size() > 2 && sizes[1] == 2 ? 2 : 3;
  return sizes.front() >= 1 && sizes.front() <= usual && sizes.back() == 3 &&
         std::all_of(sizes.begin() + 1, sizes.end() - 1, [=](size_t n) { return n == usual; });
}

}  // namespace

std::optional<std::string> Ungrouped(std::string_view cell, char decimal) {
  std::string plain;
  if (absl::ConsumePrefix(&cell, "-") || absl::ConsumePrefix(&cell, kTypesetMinus)) {
    plain = "-";
  } else {
    absl::ConsumePrefix(&cell, "+");
  }
  const std::string_view first = TakeDigitRun(cell);
  plain += first;
  const auto separator = std::ranges::find_if(kSeparators, [&](std::string_view candidate) {
    return candidate[0] != decimal && cell.starts_with(candidate);
  });
  if (separator != kSeparators.end()) {
    absl::InlinedVector<size_t, 8> sizes = {first.size()};
    while (absl::ConsumePrefix(&cell, *separator)) {
      const std::string_view group = TakeDigitRun(cell);
      plain += group;
      sizes.push_back(group.size());
    }
    if (first.starts_with('0') || !AreGroups(sizes, *separator == ",")) return std::nullopt;
  }
  if (cell.starts_with(decimal)) {
    plain += '.';
    cell.remove_prefix(1);
  } else if (first.empty() || cell.starts_with('.')) {
    return std::nullopt;
  }
  return plain += cell;
}

bool MayBeThousands(std::string_view cell, char mark) {
  if (!absl::ConsumePrefix(&cell, "-")) absl::ConsumePrefix(&cell, kTypesetMinus);
  const size_t at = cell.find(mark);
  return at >= 1 && at <= 3 && cell.size() == at + 4 && cell[0] != '0';
}

}  // namespace tandem
