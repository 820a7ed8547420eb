#include "worker/data/formats/byte_reader.h"

#include <zlib.h>

#include <cerrno>

#include "common/base/status.h"

namespace tandem {

absl::StatusOr<ByteReader> ByteReader::Open(const Path& path) {
  File file(gzopen(path.c_str(), "rbe"), gzclose);
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot read " + path.string());
  gzbuffer(file.get(), 1 << 17);
  return ByteReader(path, std::move(file));
}

absl::StatusOr<size_t> ByteReader::Read(void* data, size_t size) {
  const size_t read = gzfread(data, 1, size, file_.get());
  int error = Z_OK;
  // zlib's message starts with the file's name.
  const char* message = gzerror(file_.get(), &error);
  if (error == Z_OK) return read;
  return Invalid(message, error == Z_ERRNO ? "" : "; the gzip file is cut short or damaged");
}

absl::StatusOr<std::string> ReadHead(const Path& path) {
  ASSIGN_OR_RETURN(ByteReader reader, ByteReader::Open(path));
  std::string head(1 << 16, '\0');
  ASSIGN_OR_RETURN(const size_t read, reader.Read(head.data(), head.size()));
  head.resize(read);
  return head;
}

}  // namespace tandem
