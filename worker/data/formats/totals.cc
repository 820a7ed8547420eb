#include "worker/data/formats/totals.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/status.h"

namespace tandem {
namespace {

enum class TotalsWord : uint8_t {
  kNone,
  // A common category, such as "All". It counts only beside the sums of several rows.
  kCommon,
  // It counts only beside numbers that are sums.
  kPossible,
  // By itself it casts doubt on a file's last row.
  kInLastRow,
  // And this on any row.
  kAnywhere,
};

constexpr std::array<std::string_view, 19> kTotalsAnywhere = {
    "total",         "totals",         "grand total", "subtotal", "sub-total", "sub total",
    "gesamt",        "summe",          "totale",      "totaal",   "Итого",     "total général",
    "total general", "gesamtergebnis", "ИТОГО",       "合计",     "合計",      "总计",
    "總計"};
constexpr std::array<std::string_view, 6> kTotalsInLastRow = {"sum",  "suma",    "summa",
                                                              "soma", "average", "mean"};

TotalsWord WordIn(std::string_view cell) {
  if (cell.ends_with(':')) cell.remove_suffix(1);
  if (cell.size() < 3 || cell.size() > 80 || absl::ascii_isdigit(cell.back()))
    return TotalsWord::kNone;
  const auto is = [&](std::string_view word) {
    return word.size() == cell.size() && (word[0] | ' ') == (cell[0] | ' ') &&
           absl::EqualsIgnoreCase(word, cell);
  };
  if (std::ranges::any_of(kTotalsAnywhere, is)) return TotalsWord::kAnywhere;
  if (std::ranges::any_of(kTotalsInLastRow, is)) return TotalsWord::kInLastRow;
  if (is("all") || is("overall")) return TotalsWord::kCommon;
  const bool possible =
      cell.size() > 6 && (absl::EqualsIgnoreCase(cell.substr(0, 6), "total ") ||
                          absl::EqualsIgnoreCase(cell.substr(cell.size() - 6), " total"));
  return possible ? TotalsWord::kPossible : TotalsWord::kNone;
}

// How a row's numbers compare with the sums of their columns.
struct SumMatches {
  bool all() const { return numbers > 0 && equal == numbers; }

  int numbers = 0;
  int equal = 0;
  // Those of them that sum several terms other than 0, and many.
  int of_several = 0;
  int of_many = 0;
};

SumMatches CompareWithSums(absl::Span<const TotalsCell> cells,
                           absl::Span<const ColumnBuilder::Sums> since, double tolerance) {
  SumMatches matches;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (!cells[i].number.has_value()) continue;
    ++matches.numbers;
    const double sum = cells[i].sums->values - since[i].values;
    const double squares = cells[i].sums->squares - since[i].squares;
    if (std::abs(*cells[i].number - sum) > tolerance * std::abs(sum)) continue;
    ++matches.equal;
    if (sum != 0 && std::abs(sum * sum - squares) > 1e-6 * squares) ++matches.of_several;
    if (sum * sum > 8 * squares) ++matches.of_many;
  }
  return matches;
}

}  // namespace

bool NamesTotals(std::string_view cell) { return WordIn(cell) != TotalsWord::kNone; }

void TotalsFinder::StartFile(absl::Span<const TotalsCell> cells) {
  at_start_.clear();
  for (const TotalsCell& cell : cells)
    at_start_.push_back(cell.sums.value_or(ColumnBuilder::Sums()));
  at_subtotal_ = at_start_;
}

bool TotalsFinder::LeaveOut(absl::Span<const TotalsCell> cells, const std::string& where) {
  if (left_out_++ == 0) first_left_out_ = where;
  for (size_t i = 0; i < cells.size(); ++i) at_subtotal_[i] = cells[i].sums.value_or(at_start_[i]);
  return true;
}

absl::StatusOr<bool> TotalsFinder::IsTotals(absl::Span<const TotalsCell> cells, bool last,
                                            const std::string& where) {
  if (disabled()) return false;
  if (last && config_.totals()) return LeaveOut(cells, where);
  TotalsWord word = TotalsWord::kNone;
  std::string_view name;
  for (const TotalsCell& cell : cells) {
    if (!(last || cell.leading) || cell.known_category || WordIn(cell.text) <= word) continue;
    word = WordIn(cell.text);
    name = cell.text;
  }
  const bool has_gaps = std::ranges::any_of(cells, &std::string_view::empty, &TotalsCell::text);
  const auto categories = std::ranges::count_if(
      cells, [](const TotalsCell& cell) { return cell.category && !cell.text.empty(); });
  const bool has_categories = categories > 0;
  // A spreadsheet sums the digits that it does not write, too.
  const double tolerance = word == TotalsWord::kNone ? 1e-6 : 1e-4;
  const SumMatches file = CompareWithSums(cells, at_start_, tolerance);
  const SumMatches group = CompareWithSums(cells, at_subtotal_, tolerance);

  if (word != TotalsWord::kNone) {
    // Among the first rows of a file, "Total Recall" may have the sum of two ratings by chance.
    const auto are_sums = [&](const SumMatches& matches) {
      return matches.of_many > 0 || matches.of_several > (categories > 1 ? 1 : 0);
    };
    const bool of_one_row = has_gaps && categories <= 1 &&
                            (word == TotalsWord::kPossible || word == TotalsWord::kAnywhere);
    if ((are_sums(file) && (file.all() || (last && (named_rows_ == 0 || file.of_many > 0)))) ||
        (group.all() && (are_sums(group) || of_one_row))) {
      return LeaveOut(cells, where);
    }
  } else if (last && file.all() && file.of_several > 1 && has_gaps && !has_categories) {
    return LeaveOut(cells, where);
  }

  // A worker's part of a file does not have the sums that would confirm a lesser word.
  const bool unconfirmed = config_.partitioned() && word != TotalsWord::kNone && categories <= 1;
  const bool by_word = (word >= TotalsWord::kInLastRow || unconfirmed) && named_rows_ == 0 &&
                       (word == TotalsWord::kAnywhere || !last_word_seen_);
  const bool by_sums =
      file.of_many > 0 || (file.all() && file.of_several > (has_categories ? 1 : 0));
  if (last && (by_word || by_sums)) {
    return Invalid(where, ": the last row may hold totals, since ",
                   by_word ? "it has " + Quoted(name) : "it has the sums of the numbers above it",
                   "; add --set data.totals=true to leave it out, or --set data.totals=false if it "
                   "is data");
  }
  last_word_seen_ |=
      word == TotalsWord::kInLastRow || (unconfirmed && word != TotalsWord::kAnywhere);
  if (word == TotalsWord::kAnywhere && named_rows_++ == 0) {
    first_named_ = where;
    first_name_ = Quoted(name);
  }
  return false;
}

// A category would come more than once.
absl::Status TotalsFinder::EndFile() const {
  if (named_rows_ != 1) return absl::OkStatus();
  return Invalid(first_named_, ": this row may hold totals, since it has ", first_name_,
                 "; remove it, or add --set data.totals=false if it is data");
}

void TotalsFinder::AddNotes(std::vector<std::string>& notes) const {
  if (left_out_ > 0) {
    notes.push_back(
        absl::StrCat(first_left_out_,
                     left_out_ > 1 ? absl::StrCat(" and ", left_out_ - 1, " more rows are") : " is",
                     " taken for totals, and left out (see data.totals)"));
  }
  if (named_rows_ > 0) {
    notes.push_back(absl::StrCat("warning: rows such as ", first_named_, " have ", first_name_,
                                 " but not the sums of the rows above them, so they are taken for "
                                 "data; if they hold totals, remove them"));
  }
}

}  // namespace tandem
