#include "worker/data/formats/csv_records.h"

#include <algorithm>
#include <array>

#include "absl/strings/strip.h"
#include "worker/data/formats/cell_syntax.h"

namespace tandem {
namespace {

constexpr size_t kLongestCell = 16 << 20;

}  // namespace

bool CsvRecords::Next() {
  for (std::string_view line; status_.ok() && lines_.Next(line);) {
    line_ = lines_.number();
    cells_.clear();
    const bool quoted = line.find('"') != std::string_view::npos;
    if (!quoted) {
      SplitPlain(line);
    } else if (!SplitQuoted(line)) {
      return false;
    }
    if (!std::ranges::all_of(cells_, &std::string_view::empty)) return true;
    if (cells_.size() > 1 || quoted) ++empty_records_;
  }
  return false;
}

bool CsvRecords::SurelyHasMore() const {
  return std::ranges::any_of(lines_.buffered(), [&](char c) {
    return static_cast<signed char>(c) > '"' && c != delimiter_;
  });
}

// The delimiters are listed first, by a loop with no branch to mispredict.
void CsvRecords::SplitPlain(std::string_view line) {
  constexpr size_t kPiece = 256;
  const char delimiter = delimiter_;
  size_t start = 0;
  for (size_t first = 0; first < line.size(); first += kPiece) {
    std::array<uint8_t, kPiece> places;
    size_t count = 0;
    for (size_t i = 0; i < std::min(kPiece, line.size() - first); ++i) {
      places[count] = static_cast<uint8_t>(i);
      count += line[first + i] == delimiter ? 1 : 0;
    }
    for (size_t i = 0; i < count; ++i) {
      cells_.push_back(TrimCell({&line[start], first + places[i] - start}));
      start = first + places[i] + 1;
    }
  }
  cells_.push_back(TrimCell(line.substr(start)));
}

// A quote opens a cell only at its start; elsewhere it is text, as in 5" nail.
size_t CsvRecords::FindOpeningQuote(std::string_view line) const {
  size_t quote = line.find('"');
  for (size_t from = 0; quote != std::string_view::npos; quote = line.find('"', from)) {
    const std::string_view before = line.substr(from, quote - from);
    if (TrimCell(before.substr(before.rfind(delimiter_) + 1)).empty()) break;
    from = line.find(delimiter_, quote);
  }
  return quote;
}

bool CsvRecords::SplitQuoted(std::string_view line) {
  copies_.clear();
  kept_cells_ = 0;
  for (size_t quote = FindOpeningQuote(line); quote != std::string_view::npos;
       quote = FindOpeningQuote(line)) {
    SplitPlain(line.substr(0, quote));
    line.remove_prefix(quote + 1);
    if (const size_t end = line.find('"');
        end != std::string_view::npos && !line.substr(end + 1).starts_with('"')) {
      cells_.back() = TrimCell(line.substr(0, end));
      line.remove_prefix(end + 1);
    } else if (!ReadQuotedCell(line)) {
      return false;
    }
    const size_t end = line.find(delimiter_);
    if (!TrimCell(line.substr(0, end)).empty()) {
      status_ = Error("cell ", cells_.size(), " goes on after its closing quote, on line ",
                      lines_.number(), "; a quote inside a quoted cell must be doubled");
      return false;
    }
    if (end == std::string_view::npos) return true;
    line.remove_prefix(end + 1);
  }
  SplitPlain(line);
  return true;
}

bool CsvRecords::ReadQuotedCell(std::string_view& line) {
  // The next line would take the place of the one that the earlier cells lie in.
  for (; kept_cells_ + 1 < cells_.size(); ++kept_cells_)
    cells_[kept_cells_] = copies_.emplace_back(cells_[kept_cells_]);
  std::string& cell = copies_.emplace_back();
  while (true) {
    const size_t quote = line.find('"');
    cell += line.substr(0, quote);
    if (quote != std::string_view::npos) {
      line.remove_prefix(quote + 1);
      if (!absl::ConsumePrefix(&line, "\"")) break;
      cell += '"';
    } else if (cell.size() <= kLongestCell && lines_.Next(line)) {
      cell += '\n';
    } else {
      if (lines_.status().ok()) {
        status_ = Error("the quote that opens cell ", cells_.size(), " is never closed");
      }
      return false;
    }
  }
  cells_.back() = TrimCell(cell);
  return true;
}

}  // namespace tandem
