// Turns the cells of one column of a table into doubles. Every format's cells pass through it, so a
// table reads the same however it was saved.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "worker/data/formats/cell_syntax.h"

namespace tandem {

// A cell becomes its number, its seconds, its category's place in the column's `values`, or its
// category's hash; NaN if it is empty; and kBad if Complaint has something to say of it.
class CellReader {
 public:
  static constexpr double kBad = INFINITY;

  // Why no cell may be empty.
  enum class Need : uint8_t { kNone, kLabel, kClick };

  struct Options {
    // If not, the first value decides the column's kind.
    bool settled = true;
    bool hashed = false;
    // For a hashed column: its categories are listed in `values` all the same.
    bool lists_values = false;
    // Categories are compared after folding. A number or a truth value has one spelling.
    bool folds = false;
    bool canonical = false;
    // A first value may be a date.
    bool dates = false;
    // "NA" is a category.
    bool literal = false;
    Need need = Need::kNone;
  };

  // It keeps `column`'s kind and values up to date.
  CellReader(Column& column, Options options);

  // `syntax` must stay until the next call. `numeric` says that the file's cells look like numbers.
  void StartFile(const CellSyntax& syntax, bool numeric, Column::DateOrder order);

  double Read(std::string_view cell) {
    if (options_.literal ? cell.empty() : syntax_->IsMissing(cell)) return empty_;
    if (!plain_numbers_) return ReadOther(cell);
    return syntax_->Number(cell).value_or(kBad);
  }
  // Likewise for an integer in its shortest spelling, which needs less care.
  double ReadInteger(std::string_view cell) {
    return plain_hashes_ ? static_cast<double>(HashOfCategory(cell)) : Read(cell);
  }
  // Whether ReadNumbers serves for a file's numbers, or with `dates` for its dates.
  bool TakesNumbers(bool dates) const {
    return options_.settled && column_.kind() == Column::NUMBER && column_.date() == dates;
  }
  // In place, where NaN is an empty cell. Returns false if any has become kBad.
  bool ReadNumbers(absl::Span<double> numbers) const;

  std::string Complaint(std::string_view cell) const;

  const Column& column() const { return column_; }
  // How many spellings of its categories it has seen.
  int64_t spellings() const { return std::ssize(by_spelling_); }
  // What the user should know of categories that were taken for one, or nothing.
  const std::string& note() const { return note_; }

 private:
  double ReadOther(std::string_view cell);
  void Settle(std::string_view first_value);
  double ReadDateCell(std::string_view cell) const;
  double AddSpelling(std::string_view cell);
  // The result may point into `buffer_`.
  std::string_view Canonical(std::string_view cell);
  std::string DateComplaint(std::string_view cell) const;

  Column& column_;
  Options options_;
  // What an empty cell gives.
  double empty_;

  const CellSyntax* syntax_ = nullptr;
  bool numeric_ = false;
  Column::DateOrder order_ = Column::UNKNOWN_ORDER;
  // Each value is just a number to parse, or each integer just a text to hash.
  bool plain_numbers_ = false;
  bool plain_hashes_ = false;

  absl::flat_hash_map<std::string, double> by_spelling_;
  // Places in `values`, by CategoryKey.
  absl::flat_hash_map<std::string, int> by_key_;
  std::string buffer_;
  std::string note_;
};

}  // namespace tandem
