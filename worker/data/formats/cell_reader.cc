#include "worker/data/formats/cell_reader.h"

#include <algorithm>
#include <cfloat>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/schema/categories.h"
#include "utf8_validity.h"
#include "worker/data/cells/dates.h"

namespace tandem {
namespace {

// pandas writes 7 as 7.0 in a column that has an empty cell.
std::string_view WithoutZeroFraction(std::string_view cell) {
  if (!cell.ends_with('0')) return cell;
  const size_t point = cell.find_last_not_of('0');
  const size_t first = cell.starts_with('-') ? 1 : 0;
  if (point == std::string_view::npos || point <= first || cell[point] != '.') return cell;
  return std::ranges::all_of(cell.substr(first, point - first), absl::ascii_isdigit)
             ? cell.substr(0, point)
             : cell;
}

}  // namespace

CellReader::CellReader(Column& column, Options options)
    : column_(column), options_(options), empty_(options_.need == Need::kNone ? NAN : kBad) {
  column_.set_folded(options_.folds && column_.kind() == Column::CATEGORY);
}

void CellReader::StartFile(const CellSyntax& syntax, bool numeric, Column::DateOrder order) {
  syntax_ = &syntax;
  numeric_ = numeric;
  order_ = order;
  plain_numbers_ = TakesNumbers(/*dates=*/false) && syntax.missing_numbers().empty();
  plain_hashes_ = options_.hashed && !options_.lists_values && column_.kind() == Column::CATEGORY &&
                  syntax.missing_numbers().empty();
}

bool CellReader::ReadNumbers(absl::Span<double> numbers) const {
  const double empty = empty_;
  for (const double missing : syntax_->missing_numbers()) {
    if (!column_.date()) std::ranges::replace(numbers, missing, NAN);
  }
  for (double& number : numbers) {
    // Adding 0 turns -0 into 0.
    const double value = std::abs(number) > FLT_MAX ? kBad : number + 0.0;
    number = std::isnan(number) ? empty : value;
  }
  return std::ranges::count(numbers, kBad) == 0;
}

double CellReader::ReadOther(std::string_view cell) {
  if (!options_.settled) Settle(cell);
  if (column_.date()) return ReadDateCell(cell);
  if (const std::vector<double>& missing = syntax_->missing_numbers();
      !missing.empty() && !options_.literal &&
      std::ranges::count(missing, syntax_->Number(cell)) > 0) {
    return empty_;
  }
  if (column_.kind() == Column::NUMBER) return syntax_->Number(cell).value_or(kBad);
  if (options_.hashed && !options_.lists_values)
    return static_cast<double>(HashOfCategory(Canonical(cell)));
  const auto found = by_spelling_.find(cell);
  return found != by_spelling_.end() ? found->second : AddSpelling(cell);
}

void CellReader::Settle(std::string_view first_value) {
  options_.settled = true;
  if (column_.kind() != Column::NUMBER || syntax_->Number(first_value).has_value() ||
      syntax_->IsDoubtful(first_value)) {
    StartFile(*syntax_, numeric_, order_);
  } else if (options_.dates && ReadDate(first_value).is_date()) {
    column_.set_date(true);
  } else {
    column_.set_kind(Column::CATEGORY);
    column_.set_folded(options_.folds);
  }
}

double CellReader::ReadDateCell(std::string_view cell) const {
  const DateReadings date = ReadDate(cell);
  double seconds = order_ == Column::MONTH_FIRST ? date.month_first : date.day_first;
  if (order_ == Column::UNKNOWN_ORDER && date.day_first != date.month_first) {
    if (!std::isnan(date.day_first) && !std::isnan(date.month_first)) return kBad;
    seconds = std::fmax(date.day_first, date.month_first);
  }
  if (std::isnan(seconds)) return cell == "NaT" ? empty_ : kBad;
  return date.unknown_century ? kBad : seconds;
}

std::string_view CellReader::Canonical(std::string_view cell) {
  if (!options_.canonical) return cell;
  if (numeric_ && !std::ranges::all_of(cell, absl::ascii_isdigit) &&
      (syntax_->decimal().mark == ',' || !ParseNumber(cell).has_value())) {
    if (const double number = syntax_->Number(cell).value_or(NAN); std::abs(number) < 1e15)
      return buffer_ = ClassName(number);
  }
  for (const std::string_view truth : {"true", "false"}) {
    if (cell.size() == truth.size() && options_.hashed && absl::EqualsIgnoreCase(cell, truth))
      return truth;
  }
  return WithoutZeroFraction(cell);
}

double CellReader::AddSpelling(std::string_view cell) {
  if (!utf8_range::IsStructurallyValid(cell)) return kBad;
  const std::string_view value = Canonical(cell);
  const auto [entry, is_new] = by_key_.try_emplace(CategoryKey(column_, value), by_key_.size());
  const int place = entry->second;
  if (by_key_.size() > ColumnBuilder::kMostCategories) return kBad;
  if (is_new) {
    column_.add_values(value);
  } else if (note_.empty() && value != column_.values(place)) {
    note_ =
        absl::StrCat("in column ", Quoted(column_.name()), ", ", Quoted(value), " is taken for ",
                     Quoted(column_.values(place)), " (see data.case_sensitive)");
  }
  const auto result = static_cast<double>(options_.hashed ? HashOfCategory(value) : place);
  if (by_spelling_.size() < 2 * ColumnBuilder::kMostCategories) by_spelling_.emplace(cell, result);
  return result;
}

std::string CellReader::DateComplaint(std::string_view cell) const {
  const DateReadings date = ReadDate(cell);
  if (!date.is_date()) {
    return absl::StrCat(" holds dates, but ", Quoted(cell),
                        " is none; correct it, or see data.missing and data.categorical");
  }
  if (date.unknown_century) {
    return absl::StrCat(" has the date ", Quoted(cell),
                        ", whose century is in doubt; write its years with four digits, or list "
                        "the column in data.categorical");
  }
  if (order_ == Column::UNKNOWN_ORDER) {
    return absl::StrCat(" has the date ", Quoted(cell),
                        ", whose day and month may be either way round; add --set "
                        "data.date_order=DAY_FIRST or --set data.date_order=MONTH_FIRST");
  }
  return absl::StrCat(" has its dates with the ", order_ == Column::DAY_FIRST ? "day" : "month",
                      " first, and ", Quoted(cell),
                      " does not; correct it, or see data.date_order");
}

std::string CellReader::Complaint(std::string_view cell) const {
  const std::string subject = "column " + Quoted(column_.name());
  if (syntax_->IsMissing(cell) || cell == "NaT" ||
      std::ranges::count(syntax_->missing_numbers(), syntax_->Number(cell)) > 0) {
    if (options_.need == Need::kClick)
      return absl::StrCat(subject, " is empty",
                          cell.empty() ? "" : ", as " + Quoted(cell) + " marks it",
                          ", and each click needs it; remove the row");
    return "the label, in " + subject + ", is empty; remove the row, or set data.label";
  }
  if (!utf8_range::IsStructurallyValid(cell))
    return subject + " has text that is not UTF-8; the file is damaged";
  if (column_.date()) return subject + DateComplaint(cell);
  if (column_.kind() != Column::NUMBER) {
    return absl::StrCat(subject, " is over the limit of ", ColumnBuilder::kMostCategories,
                        options_.lists_values ? " items; leave out the rarest"
                                              : " distinct values; leave it out with data.ignore");
  }
  if (syntax_->IsDoubtful(cell)) {
    return absl::StrCat(subject, " has ", Quoted(cell),
                        ", whose mark may be decimal or may group thousands; say which is the "
                        "decimal mark, with --set data.decimal=. or --set data.decimal=,");
  }
  return absl::StrCat(subject, " holds numbers, but ", Quoted(cell),
                      " is not a plain number with \"", std::string(1, syntax_->decimal().mark),
                      "\" for its decimal mark; correct it, or see data.missing, data.decimal and "
                      "data.categorical");
}

}  // namespace tandem
