// The layout of uploads in a Store. Thread-safe.
//
//   uploads/OWNER/records/HASH            an UploadRecord
//   uploads/OWNER/manifests/HASH          the manifest
//   uploads/OWNER/files/XX/SHA256-SIZE    a file, which several of the owner's uploads may share
//
// No key holds any text of a user's: OWNER is a hash of the name, and files go by their contents.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/store/store.h"
#include "proto/uploads.pb.h"

namespace tandem {

struct UploadId {
  // `hash` must be a SHA-256.
  static absl::StatusOr<UploadId> Of(std::string_view owner, std::string_view hash);
  auto operator<=>(const UploadId&) const = default;

  std::string owner_hash;
  std::string hash;
};

class UploadStore {
 public:
  // `store` must outlive this object.
  explicit UploadStore(Store* store) : store_(store) {}

  absl::StatusOr<std::map<UploadId, UploadRecord>> LoadRecords() const;
  absl::Status SaveRecord(const UploadId& id, const UploadRecord& record) const;

  absl::Status SaveManifest(const UploadId& id, std::string_view bytes) const;
  // One that is missing or damaged is NotFound.
  absl::StatusOr<std::string> LoadManifestBytes(const UploadId& id) const;
  absl::StatusOr<UploadManifest> LoadManifest(const UploadId& id) const;

  // The indices of the files that are not stored. Of those with equal contents it gives the first.
  absl::StatusOr<std::vector<int>> FindMissing(const UploadId& id,
                                               const UploadManifest& manifest) const;
  absl::Status SaveFile(const UploadId& id, const UploadManifest::File& file,
                        const Path& contents) const;
  // A file that is gone or damaged is NotFound, at the latest after its last piece. It then counts
  // as missing, so that the next upload mends it.
  absl::Status ReadFile(const UploadId& id, const UploadManifest::File& file,
                        Store::Take take) const;

  // Removes the upload, apart from the files that it shares with one of `others`. The record goes
  // last, so that a removal which is cut short can be repeated.
  absl::Status Remove(const UploadId& id, const std::vector<UploadId>& others) const;

 private:
  Store* const store_;
};

}  // namespace tandem
