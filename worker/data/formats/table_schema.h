// Gives a table its schema from its first file, and matches each file's columns to that.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/formats/cell_reader.h"
#include "worker/data/formats/table_layout.h"
#include "worker/data/scan.h"

namespace tandem {

struct TableReading {
  // By the schema's column: how to read it, and whether its kind was stated and not detected.
  std::vector<CellReader::Options> columns;
  std::vector<bool> stated;
  CellReader::Options label;
};

// Sets the columns of the scan's schema, with no statistics or values yet. Its label is a NUMBER
// if the labels are written as numbers.
absl::StatusOr<TableReading> DeclareTable(const TableLayout& layout, const ScanRequest& request,
                                          Scan& scan);

// The role of a file's column is an index into the schema's columns, or one of these.
inline constexpr int kLabelRole = -1;
inline constexpr int kUnusedRole = -2;

// The roles of the file's columns: by name where both sides have names, and otherwise by position.
absl::StatusOr<std::vector<int>> MatchColumns(const TableLayout& layout, const Schema& schema,
                                              bool needs_labels);

// Which column is the label, and which hold categories or dates.
std::string DescribeColumns(const Schema& schema);

}  // namespace tandem
