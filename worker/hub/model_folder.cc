#include "worker/hub/model_folder.h"

#include <set>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "common/base/hub_name.h"
#include "common/base/safe_file_name.h"
#include "common/base/status.h"
#include "nlohmann/json.hpp"
#include "worker/hub/model_cache.h"
#include "worker/hub/remote_model.h"
#include "worker/hub/settings.h"

namespace tandem {
namespace {

constexpr char kWeightsFile[] = "model.safetensors";
constexpr char kWeightsIndex[] = "model.safetensors.index.json";

absl::Status CheckFileName(std::string_view context, std::string_view file) {
  if (IsSafeFileName(file)) return absl::OkStatus();
  return Invalid(context, ": \"", absl::CHexEscape(file.substr(0, 200)),
                 "\" is not the name of a file within the model's folder");
}

template <typename T>
absl::StatusOr<T> WithModelName(std::string_view name, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return WithContext(name, result.status());
}

// The distinct files to which an index maps tensors, sorted.
absl::StatusOr<std::vector<std::string>> ReadWeightsIndex(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  const auto index = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    return Invalid(path.string(), " must be JSON with a weight_map from tensors to file names");
  }
  std::set<std::string> files;
  for (const nlohmann::json& file : *map) {
    if (!file.is_string()) return Invalid(path.string(), ": weight_map must hold file names");
    files.insert(file.get<std::string>());
  }
  for (const std::string& file : files) RETURN_IF_ERROR(CheckFileName(path.string(), file));
  return std::vector<std::string>(files.begin(), files.end());
}

}  // namespace

absl::StatusOr<ModelFolder> ModelFolder::Open(const std::string& name, Options options) {
  if (name.empty() || name.find('\0') != std::string::npos) {
    return Invalid("a model's name must be a folder, or OWNER/NAME on the Hugging Face hub");
  }
  ModelFolder model;
  model.name_ = name;
  model.folder_ = options.root / name;
  model.roots_ = std::move(options.roots);
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(model.folder_, ignored);
  const std::string no_folder = absl::StrCat("there is no folder ", model.folder_.string());
  if (is_folder || !IsHubName(name)) {
    // This check comes first so that the error does not reveal what exists outside the roots.
    RETURN_IF_ERROR(model.roots_.Check(model.folder_));
    if (is_folder) return model;
    return absl::NotFoundError(absl::StrCat(
        no_folder, ", and ", name,
        " is not a name on the Hugging Face hub, which has the form OWNER/NAME[@REVISION]"));
  }
  ASSIGN_OR_RETURN(const hf::Settings settings, hf::Settings::FromEnvironment());
  absl::StatusOr<hf::RemoteModel> remote = hf::RemoteModel::Open(
      name, settings, std::move(options.cancelled), std::move(options.progress));
  if (absl::IsNotFound(remote.status()) || absl::IsUnavailable(remote.status())) {
    // The name may be a mistyped folder.
    return absl::Status(remote.status().code(),
                        absl::StrCat(name, ": ", no_folder, ", and ", remote.status().message()));
  }
  if (!remote.ok()) return WithContext(name, remote.status());
  model.remote_ = std::make_shared<const hf::RemoteModel>(*std::move(remote));
  return model;
}

std::optional<std::string> ModelFolder::NameOnHub() const {
  if (remote_ == nullptr) return std::nullopt;
  return absl::StrCat(name_.substr(0, name_.find('@')), "@", remote_->commit());
}

absl::StatusOr<std::optional<Path>> ModelFolder::Find(const std::string& file) const {
  RETURN_IF_ERROR(CheckFileName(name_, file));
  return remote_ == nullptr ? FindLocal(file) : WithModelName(name_, remote_->Find(file));
}

absl::StatusOr<Path> ModelFolder::Get(const std::string& file) const {
  RETURN_IF_ERROR(CheckFileName(name_, file));
  if (remote_ != nullptr) return WithModelName(name_, remote_->Get(file));
  ASSIGN_OR_RETURN(std::optional<Path> path, FindLocal(file));
  if (path.has_value()) return *std::move(path);
  return absl::NotFoundError(absl::StrCat(folder_.string(), " has no file ", file));
}

absl::StatusOr<std::vector<Path>> ModelFolder::WeightFiles() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> files, WeightFileNames());
  std::vector<Path> paths;
  for (const std::string& file : files) {
    ASSIGN_OR_RETURN(paths.emplace_back(), Get(file));
  }
  return paths;
}

absl::StatusOr<std::optional<Path>> ModelFolder::FindLocal(const std::string& file) const {
  Path path = folder_ / file;
  if (!hf::IsSnapshotBlob(folder_, path)) RETURN_IF_ERROR(roots_.Check(path));
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (!std::filesystem::status_known(status)) {
    return Invalid("cannot read ", path.string(), ": ", error.message());
  }
  if (!std::filesystem::is_regular_file(status)) return std::nullopt;
  return path;
}

absl::StatusOr<bool> ModelFolder::Has(const std::string& file) const {
  if (remote_ != nullptr) return WithModelName(name_, remote_->Has(file));
  ASSIGN_OR_RETURN(const std::optional<Path> path, FindLocal(file));
  return path.has_value();
}

absl::StatusOr<std::vector<std::string>> ModelFolder::WeightFileNames() const {
  // Without the hub, the cache may have the index and not know that the single file is missing.
  const absl::StatusOr<bool> single = Has(kWeightsFile);
  if (single.value_or(false)) return std::vector<std::string>{kWeightsFile};
  const absl::StatusOr<bool> split = Has(kWeightsIndex);
  if (split.value_or(false)) {
    ASSIGN_OR_RETURN(const Path index, Get(kWeightsIndex));
    return ReadWeightsIndex(index);
  }
  RETURN_IF_ERROR(single.status());
  RETURN_IF_ERROR(split.status());
  if (Has("pytorch_model.bin").value_or(false) ||
      Has("pytorch_model.bin.index.json").value_or(false)) {
    return Invalid(
        name_,
        " has its weights only as pytorch_model.bin, a pickle that Tandem does not read; "
        "choose a revision with safetensors, or load the model with transformers, write "
        "it to a folder with save_pretrained(), and name that folder");
  }
  return absl::NotFoundError(absl::StrCat(name_, " has neither ", kWeightsFile, " nor ",
                                          kWeightsIndex, "; choose a model that has safetensors"));
}

}  // namespace tandem
