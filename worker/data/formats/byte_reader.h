// Reads a file that may be gzip-compressed.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/base/file.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib names it

namespace tandem {

class ByteReader {
 public:
  static absl::StatusOr<ByteReader> Open(const Path& path);

  // Returns how many bytes it read: `size`, or fewer at the end of the file.
  absl::StatusOr<size_t> Read(void* data, size_t size);

 private:
  using File = std::unique_ptr<gzFile_s, int (*)(gzFile_s*)>;

  ByteReader(Path path, File file) : path_(std::move(path)), file_(std::move(file)) {}

  Path path_;
  File file_;
};

// The first 64 KiB of its contents.
absl::StatusOr<std::string> ReadHead(const Path& path);

}  // namespace tandem
