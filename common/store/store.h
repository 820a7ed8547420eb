// Durable blobs under keys such as "jobs/1-8065/record.pb". A blob appears whole or not at all.
// Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/base/status.h"

namespace tandem {

struct BlobInfo {
  int64_t size = 0;
  // Opaque text that changes whenever the blob's bytes do. In S3 it is the ETag.
  std::string version;
};

class Store {
 public:
  using Take = absl::FunctionRef<absl::Status(std::string_view)>;

  virtual ~Store() = default;

  // As a user would name that key: a path or a URL.
  virtual std::string Describe(const std::string& key) const = 0;

  virtual absl::Status Put(const std::string& key, std::string_view bytes) = 0;
  // The file must not change meanwhile.
  virtual absl::Status PutFile(const std::string& key, const Path& file) = 0;
  // Of several calls with one key, on any hosts, one succeeds. The others are AlreadyExists.
  virtual absl::Status Create(const std::string& key, std::string_view bytes) = 0;
  // Passes the blob to `take` in pieces of at most 1 MiB. A missing one is NotFound.
  virtual absl::Status Read(const std::string& key, Take take) = 0;
  // A missing blob is NotFound, and so is a folder.
  virtual absl::StatusOr<BlobInfo> Stat(const std::string& key) = 0;
  // The names of the blobs and folders that lie directly in `folder`, which ends in "/", sorted.
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& folder) = 0;
  // It is no error if there is none.
  virtual absl::Status Remove(const std::string& key) = 0;

  absl::StatusOr<std::string> Get(const std::string& key) {
    std::string bytes;
    RETURN_IF_ERROR(Read(key, [&](std::string_view piece) {
      bytes += piece;
      return bytes.size() <= size_t{1} << 30
                 ? absl::OkStatus()
                 : absl::DataLossError(Describe(key) + " is over 1 GiB");
    }));
    return bytes;
  }
};

}  // namespace tandem
