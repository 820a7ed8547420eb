// Reads an IDX or NumPy .npy file row by row. Both are a header with a type and a shape, and then
// the values. Memory grows with what the file holds, not with what its header claims.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/byte_store.h"
#include "worker/data/formats/byte_reader.h"

namespace tandem {

bool LooksLikeIdx(std::string_view head);
bool LooksLikeNpy(std::string_view head);

class ArrayFile {
 public:
  static absl::StatusOr<ArrayFile> Open(const Path& path, bool npy, size_t memory_budget);

  int64_t rows() const { return shape_[0]; }
  std::vector<int64_t> row_shape() const { return {shape_.begin() + 1, shape_.end()}; }
  int64_t row_size() const { return row_size_; }
  bool unsigned_bytes() const { return type_ == "u1"; }
  bool integers() const { return type_[0] == 'u' || type_[0] == 'i'; }

  // Reads the next row. After the last, it checks that the file ends.
  absl::Status Next();
  const std::vector<uint8_t>& bytes() const { return row_; }
  double Value(int64_t i) const { return convert_(&row_[i * value_size_]); }
  // As in "x.npy: row 7".
  std::string Where() const;

 private:
  ArrayFile(Path path, ByteReader reader) : path_(std::move(path)), reader_(std::move(reader)) {}

  absl::Status ReadExactly(void* data, size_t size);
  absl::Status ReadIdxHeader();
  absl::Status ReadNpyHeader();
  absl::Status CheckHeader();
  absl::Status LoadColumns(size_t memory_budget);

  Path path_;
  ByteReader reader_;
  int64_t offset_ = 0;
  // As NumPy names it, without the byte order: "f4".
  std::string type_;
  bool big_endian_ = false;
  bool column_major_ = false;
  std::vector<int64_t> shape_;
  int64_t row_size_ = 0;
  size_t value_size_ = 0;
  double (*convert_)(const uint8_t*) = nullptr;
  // All the values of a column-major file, whose rows are scattered.
  std::unique_ptr<ByteStore> columns_;
  int64_t next_row_ = 0;
  std::vector<uint8_t> row_;
};

}  // namespace tandem
