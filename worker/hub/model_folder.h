// The files of a pretrained model, in a local folder or on the Hugging Face hub.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/base/roots.h"

namespace tandem {

namespace hf {
class RemoteModel;
}  // namespace hf

// Copyable. Several threads may call the methods at once if the callbacks allow that, and several
// processes may fetch the same file at once.
//
// What a user must correct is InvalidArgument or NotFound, a place outside the roots is
// PermissionDenied, and a hub that cannot be reached is Unavailable.
class ModelFolder {
 public:
  struct Options {
    // Where a relative folder starts.
    Path root;
    // Local folders and their files must lie in these. The hub's cache may lie anywhere.
    Roots roots;
    // May be null. Polled during downloads and while waiting for a lock.
    std::function<bool()> cancelled;
    // May be null. Gets a line such as "Downloading model.safetensors: 120 of 269 MB" at most once
    // a second, and only for downloads that are large or slow.
    std::function<void(const std::string&)> progress;
  };

  // Opens the folder `root` / `name` if there is one, and otherwise the model OWNER/NAME or
  // OWNER/NAME@REVISION on the hub. Downloads nothing large. All later files come from the one
  // commit that the revision names now.
  static absl::StatusOr<ModelFolder> Open(const std::string& name, Options options);

  const std::string& name() const { return name_; }
  // OWNER/NAME@COMMIT, which always names the same files. Nothing for a local folder.
  std::optional<std::string> NameOnHub() const;

  // The local path of one of the model's files, downloaded if need be. For a file that the model
  // lacks, Find gives nothing and Get gives an error that names the file. When the hub cannot be
  // reached and the cache stands in, Find also gives nothing for a file that the cache lacks.
  absl::StatusOr<std::optional<Path>> Find(const std::string& file) const;
  absl::StatusOr<Path> Get(const std::string& file) const;

  // model.safetensors, or else the files that model.safetensors.index.json lists, sorted by name.
  absl::StatusOr<std::vector<Path>> WeightFiles() const;

 private:
  ModelFolder() = default;

  absl::StatusOr<std::optional<Path>> FindLocal(const std::string& file) const;
  absl::StatusOr<bool> Has(const std::string& file) const;
  absl::StatusOr<std::vector<std::string>> WeightFileNames() const;

  std::string name_;
  Path folder_;
  Roots roots_;
  std::shared_ptr<const hf::RemoteModel> remote_;  // Null for a local folder.
};

}  // namespace tandem
