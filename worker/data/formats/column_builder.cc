#include "worker/data/formats/column_builder.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <charconv>

#include "common/base/status.h"
#include "xxhash.h"

namespace tandem {
namespace {

constexpr int kMostDetectedClasses = 1000;

}  // namespace

double ParseOrNan(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !(std::abs(value) <= FLT_MAX))
    return NAN;
  return value + 0.0;  // Turns -0 into 0.
}

std::string ClassName(double number) {
  if (number == std::floor(number) && std::abs(number) < 1e18) {
    return absl::StrCat(static_cast<int64_t>(number));
  }
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), number).ptr};
}

uint64_t HashOfCategory(std::string_view word) {
  // pandas writes whole numbers so, in a column that has an empty cell.
  if (word.ends_with(".0") && word.find_first_not_of("0123456789") == word.size() - 2)
    word.remove_suffix(2);
  return XXH3_64bits(word.data(), word.size()) >> 12;
}

double ColumnBuilder::AddHashed(std::string_view word) {
  ++count_;
  return static_cast<double>(HashOfCategory(word));
}

void ColumnBuilder::AddNumbers(absl::Span<double> values) {
  while (!values.empty() && count_ == 0) {
    if (std::isnan(values[0])) {
      AddMissing();
    } else {
      values[0] = AddNumber(values[0]);
    }
    values.remove_prefix(1);
  }
  // The values could be the members, as far as the compiler knows.
  const double origin = origin_;
  double sum = sum_;
  double squares = squares_;
  int64_t present = 0;
  for (double& value : values) {
    value -= origin;
    const int64_t is_present = std::isnan(value) ? 0 : 1;
    const auto term = std::bit_cast<double>(std::bit_cast<int64_t>(value) & -is_present);
    sum += term;
    squares += term * term;
    present += is_present;
  }
  sum_ = sum;
  squares_ = squares;
  count_ += present;
  missing_ += std::ssize(values) - present;
}

void ColumnBuilder::AddCategories(absl::Span<const double> values) {
  const int64_t empty =
      std::ranges::count_if(values, [](double value) { return std::isnan(value); });
  missing_ += empty;
  count_ += std::ssize(values) - empty;
}

ColumnBuilder::Sums ColumnBuilder::sums() const {
  const double origins = origin_ * static_cast<double>(count_);
  return {sum_ + origins, squares_ + origin_ * (2 * sum_ + origins)};
}

void ColumnBuilder::Finish(Column& column) const {
  column.set_count(count_);
  column.set_missing(missing_);
  for (size_t i = 0; i < places_.size(); ++i) column.add_values();
  for (const auto& [word, place] : places_) column.set_values(place, word);
  if (count_ == 0) return;
  const double shift = sum_ / static_cast<double>(count_);
  column.set_mean(origin_ + shift);
  column.set_deviation(
      std::sqrt(std::max(squares_ / static_cast<double>(count_) - shift * shift, 0.0)));
}

void LabelBuilder::ExpectLabelsOf(const ScanRequest& request) {
  const bool classes = request.known != nullptr
                           ? request.known->label().kind() != Column::NUMBER
                           : request.config.task() == DataConfig::CLASSIFICATION;
  if (!classes) most_distinct_ = kMostDetectedClasses;
}

bool LabelBuilder::LooksLikeClasses() const {
  const auto count = static_cast<double>(distinct_.size());
  if (count <= 2) return true;
  if (std::ranges::any_of(distinct_, [](double value) { return value != std::floor(value); })) {
    return false;
  }
  const auto [least, most] = std::ranges::minmax(distinct_);
  return (count <= 20 && 2 * count <= static_cast<double>(column_.count())) ||
         (count <= kMostDetectedClasses && (least == 0 || least == 1) && most - least + 1 == count);
}

absl::Status LabelBuilder::Finish(const ScanRequest& request, Column& label, bool indices) const {
  column_.Finish(label);
  DataConfig::Task task = request.config.task();
  if (request.known != nullptr) {
    task = request.known->label().kind() == Column::NUMBER ? DataConfig::REGRESSION
                                                           : DataConfig::CLASSIFICATION;
  }
  const std::string file = request.files[0].string();
  if (!label.values().empty() && task == DataConfig::REGRESSION) {
    return Invalid(file, ": regression needs numbers, and a label is ", Quoted(label.values(0)));
  }
  if (distinct_.empty()) {
    label.set_kind(Column::CATEGORY);
    return absl::OkStatus();
  }
  if (task == DataConfig::REGRESSION ||
      (task == DataConfig::AUTO && !indices && !LooksLikeClasses())) {
    label.set_kind(Column::NUMBER);
    return absl::OkStatus();
  }

  label.set_kind(Column::CATEGORY);
  label.set_numeric(true);
  constexpr auto kLimit = static_cast<double>(ColumnBuilder::kMostCategories);
  const auto odd = std::ranges::find_if(distinct_, [](double value) {
    return value < 0 || value >= kLimit || value != std::floor(value);
  });
  if (distinct_.size() > ColumnBuilder::kMostCategories || (indices && odd != distinct_.end())) {
    return Invalid(file, " has the label ", *odd, ", and classes are whole numbers from 0 to ",
                   ColumnBuilder::kMostCategories - 1, "; for numbers set data.task: REGRESSION");
  }
  if (indices && request.known == nullptr) {
    const auto last = static_cast<int>(std::ranges::max(distinct_));
    for (int index = 0; index <= last; ++index) label.add_values(ClassName(index));
  } else {
    for (const double value : distinct_) label.add_values(ClassName(value));
  }
  return absl::OkStatus();
}

}  // namespace tandem
