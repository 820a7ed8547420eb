#include "worker/data/formats/csv_records.h"

#include <algorithm>

#include "absl/strings/strip.h"

namespace tandem {
namespace {

constexpr size_t kLongestCell = 16 << 20;

// Spreadsheets pad with no-break spaces too.
std::string_view Trim(std::string_view cell) {
  constexpr std::string_view kNoBreak = "\xC2\xA0";
  while (!cell.empty() &&
         (cell.front() == ' ' || cell.front() == '\t' || cell.starts_with(kNoBreak))) {
    cell.remove_prefix(cell.front() == kNoBreak[0] ? 2 : 1);
  }
  while (!cell.empty() && (cell.back() == ' ' || cell.back() == '\t' || cell.ends_with(kNoBreak))) {
    cell.remove_suffix(cell.back() == kNoBreak[1] ? 2 : 1);
  }
  return cell;
}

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

void CsvRecords::SplitPlain(std::string_view line) {
  size_t start = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] != delimiter_) continue;
    cells_.push_back(Trim({&line[start], i - start}));
    start = i + 1;
  }
  cells_.push_back(Trim(line.substr(start)));
}

bool CsvRecords::SplitQuoted(std::string_view line) {
  for (bool more = true; more;) {
    if (copies_.size() == cells_.size()) copies_.emplace_back();
    std::string& cell = copies_[cells_.size()];
    cell.clear();
    // A quote opens a cell only at its start; elsewhere it is text, as in 5" nail.
    const bool quoted = Trim(line.substr(0, line.find(delimiter_))).starts_with('"');
    if (quoted) {
      line.remove_prefix(line.find('"') + 1);
      if (!ReadQuotedCell(line, cell)) return false;
    }
    const std::string_view rest = line.substr(0, line.find(delimiter_));
    if (quoted && !Trim(rest).empty()) {
      status_ = Error("cell ", cells_.size() + 1, " goes on after its closing quote, on line ",
                      lines_.number(), "; a quote inside a quoted cell must be doubled");
      return false;
    }
    cell += rest;
    cells_.push_back(Trim(cell));
    more = rest.size() < line.size();
    line.remove_prefix(rest.size() + (more ? 1 : 0));
  }
  return true;
}

bool CsvRecords::ReadQuotedCell(std::string_view& line, std::string& cell) {
  while (true) {
    const size_t quote = line.find('"');
    cell += line.substr(0, quote);
    if (quote != std::string_view::npos) {
      line.remove_prefix(quote + 1);
      if (!absl::ConsumePrefix(&line, "\"")) return true;
      cell += '"';
    } else if (cell.size() <= kLongestCell && lines_.Next(line)) {
      cell += '\n';
    } else {
      if (lines_.status().ok()) {
        status_ = Error("the quote that opens cell ", cells_.size() + 1, " is never closed");
      }
      return false;
    }
  }
}

}  // namespace tandem
