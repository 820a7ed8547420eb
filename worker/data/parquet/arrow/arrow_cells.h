// Turns the values of Arrow's arrays into the numbers and the text of a table's cells.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "arrow/type_fwd.h"
#include "worker/data/parquet/parquet_file.h"

namespace tandem::parquet_plugin {

ParquetColumn DescribeField(const arrow::Field& field);

// See ParquetFile for these three.
void ConvertNumbers(const arrow::Array& wrapped, int64_t first, absl::Span<double> numbers);
void AppendText(const arrow::Array& wrapped, int64_t index, std::string& text);
// Adds `"name":value` to an object that is still open, unless the value is null.
void AppendMember(std::string_view name, const arrow::Array& array, int64_t index,
                  std::string& object);

// Holds the TextCells of one column.
class TextConverter {
 public:
  // `wrapped` must outlive the result.
  TextCells Convert(const arrow::Array& wrapped, int64_t first, int64_t count);

 private:
  // Returns whether `texts_` is unchanged.
  bool ConvertFlat(const arrow::Array& array, int64_t first, int64_t count);
  void ListTexts(const arrow::Array& array, int64_t first, int64_t count);

  std::vector<int32_t> codes_;
  std::vector<std::string_view> texts_;
  std::vector<int32_t> starts_;
  // What `texts_` points into: a dictionary, or the text of values that are not strings.
  std::shared_ptr<arrow::Array> dictionary_;
  std::string written_;
};

}  // namespace tandem::parquet_plugin
