// The one place where files become text: lines of valid UTF-8, without their ends or a byte-order
// mark.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "common/base/status.h"
#include "worker/data/formats/byte_reader.h"

namespace tandem {

class LineReader {
 public:
  static absl::StatusOr<LineReader> Open(const Path& path, const std::string& encoding);

  // Returns false at the end of the file, or on an error, which status() then has. A line ends at
  // LF, CRLF or CR, and stays valid until the next call.
  bool Next(std::string_view& line);
  const absl::Status& status() const { return status_; }
  // The text after the last line returned, as far as it has been read ahead.
  std::string_view buffered() const { return std::string_view(buffer_).substr(position_); }

  // Of the last line returned, from 1.
  int64_t number() const { return number_; }
  // An error about line `number`, as in "data.csv:7: ...".
  template <typename... Parts>
  absl::Status ErrorAt(int64_t number, const Parts&... parts) const {
    return Invalid(path_.string(), ":", number, ": ", parts...);
  }

 private:
  using Converter = std::unique_ptr<void, int (*)(void*)>;

  LineReader(Path path, std::string encoding, ByteReader bytes, Converter converter);
  absl::Status Refill();
  absl::Status NotText(int64_t number) const;

  Path path_;
  std::string encoding_;
  ByteReader bytes_;
  // Null for UTF-8.
  Converter converter_;
  std::string unconverted_;
  // What follows buffer_ is not in the encoding.
  bool undecodable_ = false;
  bool ended_ = false;

  std::string buffer_;
  size_t position_ = 0;
  // The next LF from position_ on, so that a file with none is not searched again for each line.
  size_t line_feed_ = std::string::npos;
  int64_t number_ = 0;
  absl::Status status_;
};

}  // namespace tandem
