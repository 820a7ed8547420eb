// Gathers a column's statistics or vocabulary, cell by cell.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "worker/data/scan.h"

namespace tandem {

// A finite number that a float can hold, with an optional sign, and nothing else.
double ParseOrNan(std::string_view text);
// Inline, since an optional that crosses a call costs as much as the parse.
inline std::optional<double> ParseNumber(std::string_view text) {
  if (text.size() == 1 && text[0] >= '0' && text[0] <= '9') return text[0] - '0';
  const double value = ParseOrNan(text);
  return std::isnan(value) ? std::nullopt : std::optional(value);
}

// The one spelling of a number that names a class.
std::string ClassName(double number);

// 52 bits of a hash of a category, for a model with a table.
uint64_t HashOfCategory(std::string_view word);

class ColumnBuilder {
 public:
  // A float must be able to hold a category's place.
  static constexpr size_t kMostCategories = 1 << 20;

  // Of the numbers so far, and of their squares.
  struct Sums {
    double values = 0;
    double squares = 0;
  };

  void AddMissing() { ++missing_; }
  // Returns the value less the origin, which is the first value. Sums about it do not cancel,
  // however far the values are from zero.
  double AddNumber(double value) {
    if (count_++ == 0) origin_ = std::clamp(value, -1e30, 1e30);
    sum_ += value - origin_;
    squares_ += (value - origin_) * (value - origin_);
    return value - origin_;
  }
  // Likewise, in place, where NaN is an empty cell.
  void AddNumbers(absl::Span<double> values);
  // For categories that are kept elsewhere.
  void AddCategory() { ++count_; }
  void AddCategories(absl::Span<const double> values);
  // Returns the word's place in the order of first sight, or nothing if there are too many.
  std::optional<int> AddWord(std::string_view word) {
    ++count_;
    const int place = places_.try_emplace(word, places_.size()).first->second;
    return places_.size() > kMostCategories ? std::nullopt : std::optional(place);
  }

  // Returns 52 bits of the word's hash, which a double holds exactly.
  double AddHashed(std::string_view word);

  int64_t count() const { return count_; }
  double origin() const { return origin_; }
  Sums sums() const;
  // Writes all but the column's name and kind.
  void Finish(Column& column) const;

 private:
  int64_t count_ = 0;
  int64_t missing_ = 0;
  double origin_ = 0;
  double sum_ = 0;
  double squares_ = 0;
  absl::flat_hash_map<std::string, int> places_;
};

// A column of labels, which also decides whether numbers are classes.
class LabelBuilder {
 public:
  // Lets it stop telling numbers apart once they are too many to be detected as classes.
  void ExpectLabelsOf(const ScanRequest& request);

  void AddNumber(double value) {
    column_.AddNumber(value);
    double& recent = recent_[std::bit_cast<uint64_t>(value) >> 48 & 0xff];
    if (distinct_.size() <= most_distinct_ && value != recent) distinct_.insert(recent = value);
  }
  void AddCategory() { column_.AddCategory(); }
  ColumnBuilder::Sums sums() const { return column_.sums(); }
  void AddMissing() { column_.AddMissing(); }
  std::optional<int> AddWord(std::string_view word) { return column_.AddWord(word); }

  // With `indices`, numbers are class indices unless the job says otherwise, and every index up to
  // the largest is a class.
  absl::Status Finish(const ScanRequest& request, Column& label, bool indices = false) const;

 private:
  bool LooksLikeClasses() const;

  ColumnBuilder column_;
  absl::flat_hash_set<double> distinct_;
  size_t most_distinct_ = ColumnBuilder::kMostCategories;
  // Some of `distinct_`, by their leading bits.
  std::vector<double> recent_ = std::vector<double>(256, NAN);
};

}  // namespace tandem
