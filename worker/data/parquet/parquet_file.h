// One Parquet file, read a run of rows at a time. The reader is Arrow's, and lies in
// libtandem_parquet.so, which the first call of Open loads. Errors name the file, and the column
// where there is one.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/file.h"

namespace tandem {

struct ParquetColumn {
  enum class Type : uint8_t {
    // The writer had only nulls, and so no type.
    kNull,
    kInteger,
    // Floats, decimals, and durations in seconds.
    kReal,
    // Dates, timestamps and times of day.
    kDate,
    // Strings, bytes and truth values.
    kText,
    // Structs, maps, and lists of lists.
    kNested,
  };

  bool has_numbers() const {
    return !list && (type == Type::kInteger || type == Type::kReal || type == Type::kDate);
  }

  std::string name;
  // Of a list, that of its elements.
  Type type = Type::kText;
  bool list = false;
  // Arrow's name for the type, for messages.
  std::string type_name;
};

struct ParquetFooter {
  std::vector<ParquetColumn> columns;
  // The rows of each row group.
  std::vector<int64_t> row_groups;
  // The JSON that pandas stores, or nothing.
  std::string pandas;
  uint64_t hash = 0;
};

// A column's cells in a run of rows. It stays valid until the column is next asked for.
struct TextCells {
  // For each cell, its place in `texts`, or -1 for a null.
  absl::Span<const int32_t> codes;
  absl::Span<const std::string_view> texts;
  // `texts` are what they were at the last call for this column, as a dictionary's are.
  bool same_texts = false;
  // For lists: row r has the cells from starts[r] to starts[r + 1].
  absl::Span<const int32_t> starts;
};

// Not thread-safe.
class ParquetFile {
 public:
  // A file may expand to the larger of these two.
  static constexpr int64_t kExpandedBytes = int64_t{1} << 30;
  static constexpr int64_t kExpansionFactor = 10000;

  static absl::StatusOr<std::unique_ptr<ParquetFile>> Open(const Path& path);
  virtual ~ParquetFile() = default;

  virtual const ParquetFooter& footer() const = 0;

  // Goes to the start of a row group, of which only `columns` will be read. It decodes at most
  // `batch_rows` at once, and fewer if they are large.
  virtual absl::Status StartRowGroup(int group, absl::Span<const int> columns, int batch_rows) = 0;
  // Moves to the next run of at most `most` rows, and returns their count, or 0 at the group's end.
  virtual absl::StatusOr<int> NextRun(int most) = 0;

  // These read the run, whose rows count from 0.
  // For a column that `has_numbers`. A null is NaN, and a date is its seconds since 1970 in UTC. A
  // number is the one that its text in a CSV file would give, so that a float's 0.1 is a double's.
  virtual void ReadNumbers(int column, int first, absl::Span<double> numbers) = 0;
  // For any column that is not kNested.
  virtual TextCells ReadTexts(int column, int first, int count) = 0;
  // Empty for a null, and JSON for a list or a nested cell.
  virtual std::string TextAt(int column, int row) = 0;
  // The row as an object, without its nulls.
  virtual std::string JsonAt(int row) = 0;
};

// What the library exports. It comes from the same build as the programs, and shares their Abseil
// and their C++ runtime.
struct ParquetPlugin {
  absl::StatusOr<std::unique_ptr<ParquetFile>> (*open)(const Path& path);
};

}  // namespace tandem
