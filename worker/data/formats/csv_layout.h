// Works out from the head of a CSV file how its table is written.
#pragma once

#include "absl/status/statusor.h"
#include "worker/data/formats/table_layout.h"

namespace tandem {

struct CsvLayout {
  char delimiter = ',';
  // Records before the header, or before the data if there is none.
  int titles = 0;
  // The share of the head's records that have the usual number of cells.
  double regularity = 0;
  TableLayout table;
};

// `known`, which may be null, helps to tell a header in a file of few rows.
absl::StatusOr<CsvLayout> SniffCsv(const Path& path, const DataConfig& config,
                                   const TableRules& rules, const Schema* known);

}  // namespace tandem
