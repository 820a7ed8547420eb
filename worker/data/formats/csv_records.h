// Splits text into records and cells, by RFC 4180's quoting with any delimiter.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "worker/data/formats/line_reader.h"

namespace tandem {

class CsvRecords {
 public:
  CsvRecords(LineReader lines, char delimiter) : lines_(std::move(lines)), delimiter_(delimiter) {}

  // Moves to the next record that has anything in it. Returns false at the end of the file, or on
  // an error, which status() then has.
  bool Next();
  const absl::Status& status() const { return status_.ok() ? lines_.status() : status_; }
  // Whether what has been read ahead shows that this record is not the last.
  bool SurelyHasMore() const;

  // Without quotes and outer spaces. They stay valid until the next call of Next.
  const std::vector<std::string_view>& cells() const { return cells_; }
  // The line on which the record starts.
  int64_t line() const { return line_; }
  // Records passed over that had delimiters or quotes, but no value.
  int64_t empty_records() const { return empty_records_; }

  template <typename... Parts>
  absl::Status Error(const Parts&... parts) const {
    return lines_.ErrorAt(line_, parts...);
  }

 private:
  void SplitPlain(std::string_view line);
  bool SplitQuoted(std::string_view line);
  size_t FindOpeningQuote(std::string_view line) const;
  // Takes the last cell, whose opening quote has gone, off `line` and the lines that follow.
  bool ReadQuotedCell(std::string_view& line);

  LineReader lines_;
  char delimiter_;
  int64_t line_ = 0;
  int64_t empty_records_ = 0;
  std::vector<std::string_view> cells_;
  // The text of the first cells of a record with a doubled quote or a line break.
  std::deque<std::string> copies_;
  size_t kept_cells_ = 0;
  absl::Status status_;
};

}  // namespace tandem
