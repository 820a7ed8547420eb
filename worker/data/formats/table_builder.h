// Builds one table from the rows of its files, whatever their format.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "worker/data/formats/cell_reader.h"
#include "worker/data/formats/table_layout.h"
#include "worker/data/formats/table_schema.h"
#include "worker/data/formats/totals.h"
#include "worker/data/scan.h"

namespace tandem {

// A column's cells in a run of rows, as a CellReader gives them.
struct ColumnRun {
  std::vector<double> cells;
  // For lists: row r has the cells from starts[r] to starts[r + 1].
  std::vector<int32_t> starts;
};

// A place is that of a column in the current file.
class TableBuilder {
 public:
  static constexpr int kLongestList = 1 << 14;

  // Adds all the cells of the column at a place to the evidence, until that has an order.
  using DateSearch = absl::FunctionRef<absl::Status(int, DateEvidence&)>;

  TableBuilder(const ScanRequest& request, Scan& scan);

  // What the next file is to be read by: the training data's schema, or that of the files so far.
  // It may be null.
  const Schema* known() const { return started_ ? &schema_ : request_.known; }
  // The first file decides the columns, unless the request has a known schema.
  absl::Status StartFile(const Path& file, TableLayout layout, DateSearch search_dates);
  const TableLayout& layout() const { return layout_; }
  // Null for a column that is not read.
  CellReader* ReaderAt(int place) { return readers_by_place_[place]; }
  // The places whose text goes to Scan::kept, which the caller does for a run of rows.
  const std::vector<int>& kept() const { return kept_; }

  // Whether a row is to be shown to IsTotals if it is a file's last, or if a leading cell
  // NamesTotals.
  bool finds_totals() const { return rules_.totals(); }
  bool finds_subtotals() const { return finds_totals() && totals_.looks_at_all_rows(); }
  // The first three places, and that of the first categories.
  const std::vector<int>& leading() const { return leading_; }
  // The rows before this one must have been added. `where` is as in "a.csv:7".
  absl::StatusOr<bool> IsTotals(absl::Span<const std::string_view> cells, bool last,
                                const std::string& where);

  // An InvalidArgument error lacks the file and the row.
  absl::Status AddRow(absl::Span<const std::string_view> cells);
  // `runs` are by place, have no bad cell, and are used up.
  absl::Status AddRows(absl::Span<ColumnRun> runs, int rows);

  absl::Status EndFile() const { return totals_.EndFile(); }
  // `guesses` is what the format's reader has to say first in the note on the columns.
  absl::Status Finish(std::string_view guesses);

 private:
  absl::Status ChooseDateOrders(const Path& file, DateSearch search_dates);
  absl::Status FindKeptColumns();
  const CellSyntax& SyntaxAt(int place) const;
  // With no text, unless `cells` are given.
  std::vector<TotalsCell> DescribeForTotals(absl::Span<const std::string_view> cells) const;
  void CountLabel(double label);
  // Drops the empty elements, and puts the others in order.
  void CountLists(int role, ColumnRun& run, int rows);
  template <typename Cell>
  absl::Status StoreRows(absl::Span<const ColumnRun> runs, int rows, std::vector<Cell>& block);

  const ScanRequest& request_;
  const TableRules& rules_;
  Scan& scan_;
  Schema& schema_;
  bool started_ = false;
  TableReading reading_;
  // By the schema's column.
  std::deque<CellReader> readers_;
  std::vector<ColumnBuilder> builders_;
  std::optional<CellReader> label_reader_;
  LabelBuilder labels_;
  TotalsFinder totals_;
  const CellSyntax typed_syntax_;

  TableLayout layout_;
  // By place.
  std::vector<int> roles_;
  std::vector<CellReader*> readers_by_place_;
  std::vector<int> kept_;
  std::vector<int> leading_;

  // Rows on their way to the scan, in the one of these that it takes.
  std::vector<double> wide_;
  std::vector<float> narrow_;
  std::vector<double> no_labels_;
};

}  // namespace tandem
