// What one pass over a set of files leaves: their rows in a compact form, and their own schema.
// Every reader fills one of these, and examples.h turns its rows into a model's input.
//
// A row's bytes, by the schema's kind:
//
//   DENSE    the values, as unsigned bytes or as floats
//   SPARSE   Entry structs, by ascending index
//   TABLE    a float for each column: the number less the column's origin, or the category's place
//            in `values`, which here are in the order of first sight; NaN for an empty cell. If the
//            schema is `hashed`, a double for each, and for a category its hash of 52 bits. A list
//            has its length there, and its categories follow the last column, list after list
//   TOKENS   no rows, but 16-bit ids; for characters, their places in the unsorted `alphabet`. With
//            a tokenizer, the pieces that formats/documents.h describes
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/file.h"
#include "common/base/roots.h"
#include "proto/job.pb.h"
#include "proto/schema.pb.h"
#include "worker/data/byte_store.h"

namespace tandem {

class TextEncoder;

struct ScanRequest {
  // Never empty.
  std::vector<Path> files;
  // For arrays: a file of labels for each, or none to go by their names.
  std::vector<Path> label_files;
  DataConfig config;
  // The schema of the training data, when these files are to be read as that was.
  const Schema* known = nullptr;
  // False for files whose labels are to be predicted.
  bool needs_labels = true;
  // For a look at a table whose label may be another column: an empty label is counted, and is NaN.
  bool labels_may_be_empty = false;
  // For a model with a table.
  bool hashed = false;
  // For the files that a reader finds by itself.
  Roots roots;
  // If it is not null, text goes through it, for a model that reads `context` tokens at once.
  const TextEncoder* encoder = nullptr;
  int context = 0;
  // The files are a table of users and the items that they chose, with no label. The schema gets
  // `clicks`, and no cell of those columns may be empty. Without `known` the item's column gets its
  // `values`, and with it the time is not read.
  bool clicks = false;
  // Columns of a table, by name or by number from 1, whose text goes to Scan::kept. They need not
  // be among those that the model reads.
  std::vector<std::string> keep;
  // For `clicks`: the user's column is kept too, after those, wherever the file has it.
  bool keep_user = false;
  // Only the fields that ReadingRulesOf gives: of `known`, of a stored job, or the newest.
  Schema rules;
  // If `parts` is not 0, the row groups of Parquet files are dealt into that many parts, and only
  // the one numbered `part` is read.
  int part = 0;
  int parts = 0;
  // The folder that was named, or that lies above a glob's first wildcard.
  Path base;
};

struct Entry {
  uint32_t index;
  float value;
};

// Strings that are appended once and then read by their index.
class TextStore {
 public:
  explicit TextStore(size_t memory_budget) : text_(memory_budget), ends_(memory_budget) {}

  absl::Status Add(std::string_view text);
  int64_t size() const { return ends_.size() / int64_t{sizeof(int64_t)}; }
  absl::StatusOr<std::string> Read(int64_t index) const;

 private:
  ByteStore text_;
  ByteStore ends_;
};

class Scan {
 public:
  // Adding a row fails once `cancelled`, which may be null, returns true.
  Scan(size_t memory_budget, std::function<bool()> cancelled);

  // `label` is a number, or a word's place in the label's `values`.
  template <typename T>
  absl::Status AddRow(double label, absl::Span<T> values) {
    return AddBytes(label, values.data(), values.size() * sizeof(T));
  }
  // Adds a row for each label. `values` holds the rows, which are of one length, end to end.
  template <typename T>
  absl::Status AddRows(absl::Span<const double> labels, absl::Span<T> values) {
    return AddEqualRows(labels, values.data(), values.size() * sizeof(T));
  }
  absl::Status AddTokens(absl::Span<const uint16_t> tokens);

  int64_t rows() const { return rows_; }
  int64_t tokens() const { return data_.size() / 2; }
  size_t longest_row() const { return longest_row_; }
  // Returns the label, and resizes `bytes` to the row.
  absl::StatusOr<double> ReadRow(int64_t row, std::vector<uint8_t>& bytes) const;
  // Passes each row's label and a copy of its bytes to `take`, in order and with few reads.
  absl::Status ForEachRow(absl::FunctionRef<void(double, absl::Span<uint8_t>)> take) const;
  absl::Status ReadTokens(int64_t first, absl::Span<uint16_t> tokens) const {
    return data_.Read(2 * first, 2 * tokens.size(), tokens.data());
  }

  DataConfig::Format format = DataConfig::DETECT;
  Schema schema;
  // By column. Numbers are kept less these, so that a float holds the differences of timestamps.
  std::vector<double> origins;
  // The files that the rows of a folder of images came from.
  std::vector<std::string> row_names;
  // The names of the columns of ScanRequest::keep, and their cells, row after row.
  std::vector<std::string> kept_names;
  TextStore kept;
  // What was decided or left out on the way, for the user to see.
  std::vector<std::string> notes;

 private:
  absl::Status AddBytes(double label, const void* bytes, size_t size);
  absl::Status AddEqualRows(absl::Span<const double> labels, const void* bytes, size_t size);

  std::function<bool()> cancelled_;
  ByteStore data_;
  // For each row, where it ends in data_ and its label.
  ByteStore index_;
  int64_t rows_ = 0;
  size_t longest_row_ = 0;
};

// Short enough for a message, in quotes, with nothing in it that a terminal would obey.
std::string Quoted(std::string_view text);

}  // namespace tandem
