#include "server/coordinator/uploads/upload_store.h"

#include <algorithm>
#include <set>

#include "common/base/sha256.h"
#include "common/inputs/manifest.h"

namespace tandem {
namespace {

std::string KeyOf(const UploadId& id, std::string_view folder) {
  return absl::StrCat("uploads/", id.owner_hash, "/", folder, "/", id.hash);
}

std::string FolderOf(const UploadId& id, const UploadManifest::File& file) {
  return absl::StrCat("uploads/", id.owner_hash, "/files/", file.sha256().substr(0, 2), "/");
}

// With the size in its name, a manifest cannot keep a large file in the store as a small one.
std::string BlobName(const UploadManifest::File& file) {
  return absl::StrCat(file.sha256(), "-", file.size());
}

std::string KeyOf(const UploadId& id, const UploadManifest::File& file) {
  return FolderOf(id, file) + BlobName(file);
}

}  // namespace

absl::StatusOr<UploadId> UploadId::Of(std::string_view owner, std::string_view hash) {
  if (!IsSha256(hash)) return Invalid("an upload is named by the SHA-256 of its manifest");
  return UploadId{Sha256Of(owner), std::string(hash)};
}

absl::StatusOr<std::map<UploadId, UploadRecord>> UploadStore::LoadRecords() const {
  std::map<UploadId, UploadRecord> records;
  ASSIGN_OR_RETURN(const std::vector<std::string> owners, store_->List("uploads/"));
  for (const std::string& owner : owners) {
    if (!IsSha256(owner)) continue;
    ASSIGN_OR_RETURN(const std::vector<std::string> hashes,
                     store_->List(KeyOf({owner, ""}, "records")));
    for (const std::string& hash : hashes) {
      if (!IsSha256(hash)) continue;
      const UploadId id{owner, hash};
      ASSIGN_OR_RETURN(const std::string bytes, store_->Get(KeyOf(id, "records")));
      // An empty record is that of an incomplete upload, and the first to be removed.
      if (!records[id].ParseFromString(bytes)) records[id].Clear();
    }
  }
  return records;
}

absl::Status UploadStore::SaveRecord(const UploadId& id, const UploadRecord& record) const {
  return store_->Put(KeyOf(id, "records"), record.SerializeAsString());
}

absl::Status UploadStore::SaveManifest(const UploadId& id, std::string_view bytes) const {
  return store_->Put(KeyOf(id, "manifests"), bytes);
}

absl::StatusOr<std::string> UploadStore::LoadManifestBytes(const UploadId& id) const {
  absl::StatusOr<std::string> bytes = store_->Get(KeyOf(id, "manifests"));
  if (bytes.ok() ? Sha256Of(*bytes) == id.hash : !absl::IsNotFound(bytes.status())) return bytes;
  return absl::NotFoundError("the coordinator has lost the upload's manifest; upload it again");
}

absl::StatusOr<UploadManifest> UploadStore::LoadManifest(const UploadId& id) const {
  ASSIGN_OR_RETURN(const std::string bytes, LoadManifestBytes(id));
  return ParseManifest(bytes);
}

absl::StatusOr<std::vector<int>> UploadStore::FindMissing(const UploadId& id,
                                                          const UploadManifest& manifest) const {
  // One listing of a folder stands for a request about each of its files.
  std::map<std::string, std::map<std::string, int>> folders;
  for (int i = 0; i < manifest.files_size(); ++i)
    folders[FolderOf(id, manifest.files(i))].emplace(BlobName(manifest.files(i)), i);
  std::vector<int> missing;
  for (const auto& [folder, wanted] : folders) {
    ASSIGN_OR_RETURN(const std::vector<std::string> stored, store_->List(folder));
    for (const auto& [name, index] : wanted) {
      if (!std::ranges::binary_search(stored, name)) missing.push_back(index);
    }
  }
  std::ranges::sort(missing);
  return missing;
}

absl::Status UploadStore::SaveFile(const UploadId& id, const UploadManifest::File& file,
                                   const Path& contents) const {
  return store_->PutFile(KeyOf(id, file), contents);
}

absl::Status UploadStore::ReadFile(const UploadId& id, const UploadManifest::File& file,
                                   Store::Take take) const {
  Sha256 hash;
  int64_t size = 0;
  const absl::Status status = store_->Read(KeyOf(id, file), [&](std::string_view piece) {
    hash.Add(piece);
    size += std::ssize(piece);
    return size <= file.size() ? take(piece) : absl::NotFoundError("");
  });
  if (!absl::IsNotFound(status)) {
    RETURN_IF_ERROR(status);
    if (hash.Finish() == file.sha256()) return absl::OkStatus();
  }
  RETURN_IF_ERROR(store_->Remove(KeyOf(id, file)));
  return absl::NotFoundError(
      absl::StrCat("the coordinator's copy of ", file.name(), " is damaged; upload it again"));
}

absl::Status UploadStore::Remove(const UploadId& id, const std::vector<UploadId>& others) const {
  const auto files_of = [this](const UploadId& upload) {
    absl::StatusOr<UploadManifest> manifest = LoadManifest(upload);
    if (absl::IsNotFound(manifest.status())) manifest.emplace();
    return manifest;
  };
  std::set<std::string> keys;
  ASSIGN_OR_RETURN(const UploadManifest own, files_of(id));
  for (const UploadManifest::File& file : own.files()) keys.insert(KeyOf(id, file));
  for (const UploadId& other : others) {
    if (other.owner_hash != id.owner_hash || other == id || keys.empty()) continue;
    ASSIGN_OR_RETURN(const UploadManifest manifest, files_of(other));
    for (const UploadManifest::File& file : manifest.files()) keys.erase(KeyOf(other, file));
  }
  for (const std::string& key : keys) RETURN_IF_ERROR(store_->Remove(key));
  RETURN_IF_ERROR(store_->Remove(KeyOf(id, "manifests")));
  return store_->Remove(KeyOf(id, "records"));
}

}  // namespace tandem
