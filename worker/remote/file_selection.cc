#include "worker/remote/file_selection.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/inputs/manifest.h"
#include "spdlog/spdlog.h"
#include "worker/data/formats/readers.h"
#include "worker/data/images/read_picture.h"
#include "worker/data/parquet/parquet_folder.h"
#include "worker/hub/cancellation.h"
#include "worker/pretrained/text_encoder.h"
#include "worker/remote/in_parallel.h"

namespace tandem {
namespace {

using Keys = std::vector<std::string>;

constexpr char kWildcards[] = "*?[";
constexpr char kRank[] = "{rank}";

std::string_view FolderOf(std::string_view key) { return key.substr(0, key.rfind('/') + 1); }

std::string AsFolder(const std::string& key) { return key.empty() ? key : key + "/"; }

std::string WithRank(const std::string& pattern, int rank) {
  return absl::StrReplaceAll(pattern, {{kRank, absl::StrCat(rank)}});
}

// Where the reader of arrays would look for the labels of `key`, unless its name shows that it is
// no array.
std::optional<std::string> LabelsBeside(const Path& key) {
  constexpr std::array<std::string_view, 6> kText = {".csv",  ".tsv",   ".txt",
                                                     ".json", ".jsonl", ".ndjson"};
  const std::string extension =
      absl::AsciiStrToLower((key.extension() == ".gz" ? key.stem() : key).extension().string());
  const std::optional<std::string> name = LabelsNameFor(key.filename());
  if (!name.has_value() || IsPictureName(key) || std::ranges::count(kText, extension) > 0)
    return std::nullopt;
  return absl::StrCat(FolderOf(key.native()), *name);
}

class Selector {
 public:
  Selector(Store& store, const std::function<bool()>& cancelled)
      : store_(store), cancelled_(cancelled) {}

  // By their whole keys.
  const std::map<std::string, BlobInfo>& files() const { return files_; }
  // What lies among pictures, and is none.
  const Keys& left_out() const { return left_out_; }
  bool matched_a_picture() const { return matched_a_picture_; }

  absl::StatusOr<bool> Exists(const std::string& key) {
    ASSIGN_OR_RETURN(const std::optional<BlobInfo> file, Stat(key));
    if (file.has_value()) return true;
    ASSIGN_OR_RETURN(const Keys names, List(AsFolder(key)));
    return !names.empty();
  }

  // The keys under `base` that `pattern` may stand for. Some may not exist.
  absl::StatusOr<Keys> Expand(const std::string& base, const std::string& pattern) {
    Keys keys = {base};
    for (const std::string& part : Keys(absl::StrSplit(pattern, '/'))) {
      Keys longer;
      for (const std::string& key : keys) {
        const std::string folder = key == base ? base : key + "/";
        if (part.find_first_of(kWildcards) == std::string::npos) {
          longer.push_back(folder + part);
          continue;
        }
        ASSIGN_OR_RETURN(const Keys names, List(folder));
        for (const std::string& name : names) {
          if (fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0) longer.push_back(folder + name);
        }
      }
      keys = std::move(longer);
    }
    return keys;
  }

  // Returns whether any of `keys` exists.
  absl::StatusOr<bool> AddData(const Keys& keys, bool with_labels, bool only_folders) {
    ASSIGN_OR_RETURN(const auto found, StatAll(keys));
    bool any = false;
    Keys labels;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!found[i].has_value()) {
        ASSIGN_OR_RETURN(const bool is_folder, AddFolder(keys[i]));
        any |= is_folder;
      } else if (!only_folders) {
        any = true;
        files_[keys[i]] = *found[i];
        matched_a_picture_ |= IsPictureName(keys[i]);
        if (const auto beside = LabelsBeside(keys[i]); with_labels && beside.has_value())
          labels.push_back(*beside);
      }
    }
    RETURN_IF_ERROR(AddThoseThatExist("", labels));
    return any;
  }

  absl::Status AddModel(const std::string& key, JobInput::Kind kind) {
    ASSIGN_OR_RETURN(const std::optional<BlobInfo> file, Stat(key));
    if (file.has_value()) files_[key] = *file;
    if (!file.has_value() && kind == JobInput::Kind::kWeights)
      return Invalid(store_.Describe(key), " is a folder; name a safetensors file");
    const std::string folder = file.has_value() ? std::string(FolderOf(key)) : AsFolder(key);
    Keys names = {"config.json"};
    if (kind != JobInput::Kind::kWeights)
      names.insert(names.end(), kTokenizerFiles.begin(), kTokenizerFiles.end());
    if (kind == JobInput::Kind::kPretrained && !file.has_value()) {
      ASSIGN_OR_RETURN(const Keys weights, WeightsIn(folder));
      names.insert(names.end(), weights.begin(), weights.end());
    }
    RETURN_IF_ERROR(AddThoseThatExist(folder, names));
    if (!files_.empty()) return absl::OkStatus();
    return Invalid(store_.Describe(key), " has neither a config.json nor a tokenizer.json");
  }

 private:
  absl::StatusOr<std::optional<BlobInfo>> Stat(const std::string& key, bool optional = false) {
    RETURN_IF_ERROR(hf::CheckNotCancelled(cancelled_));
    if (key.empty()) return std::nullopt;
    absl::StatusOr<BlobInfo> info = store_.Stat(key);
    // To someone who may not list a bucket, S3 denies an object that is missing.
    if (absl::IsNotFound(info.status()) || (optional && absl::IsPermissionDenied(info.status())))
      return std::nullopt;
    RETURN_IF_ERROR(info.status());
    return *std::move(info);
  }

  absl::StatusOr<std::vector<std::optional<BlobInfo>>> StatAll(const Keys& keys,
                                                               bool optional = false) {
    std::vector<std::optional<BlobInfo>> found(keys.size());
    RETURN_IF_ERROR(InParallel(keys.size(), [&](size_t i) -> absl::Status {
      ASSIGN_OR_RETURN(found[i], Stat(keys[i], optional));
      return absl::OkStatus();
    }));
    return found;
  }

  absl::StatusOr<Keys> List(const std::string& folder) {
    RETURN_IF_ERROR(hf::CheckNotCancelled(cancelled_));
    return store_.List(folder);
  }

  absl::Status AddThoseThatExist(const std::string& folder, Keys keys) {
    for (std::string& key : keys) key.insert(0, folder);
    ASSIGN_OR_RETURN(const auto found, StatAll(keys, /*optional=*/true));
    for (size_t i = 0; i < keys.size(); ++i) {
      if (found[i].has_value()) files_[keys[i]] = *found[i];
    }
    return absl::OkStatus();
  }

  // A folder may hold the same weights in several forms, of which only one is read.
  absl::StatusOr<Keys> WeightsIn(const std::string& folder) {
    ASSIGN_OR_RETURN(const Keys names, List(folder));
    for (const char* pattern : {"model.safetensors", "model-*-of-*.safetensors", "*.safetensors"}) {
      Keys weights = names;
      std::erase_if(
          weights, [&](const std::string& name) { return fnmatch(pattern, name.c_str(), 0) != 0; });
      if (weights.empty()) continue;
      if (weights[0] != pattern) weights.emplace_back("model.safetensors.index.json");
      return weights;
    }
    return Invalid(store_.Describe(folder), " has no weights in safetensors files");
  }

  // Of a folder with no pictures, whose files are in `left_out_` from `first` on. Returns whether
  // it holds a table, or lies beside one for its writer's own use.
  absl::StatusOr<bool> AddParquetFiles(const std::string& folder, size_t first) {
    Keys names(left_out_.begin() + static_cast<ptrdiff_t>(first), left_out_.end());
    left_out_.resize(first);
    for (std::string& name : names) name.erase(0, AsFolder(folder).size());
    const absl::StatusOr<Keys> chosen = ChooseParquetFiles(names);
    RETURN_IF_ERROR(WithContext(store_.Describe(folder), chosen.status()));
    RETURN_IF_ERROR(AddThoseThatExist(AsFolder(folder), *chosen));
    return !chosen->empty() || IsBookkeeping(Path(folder).filename().native());
  }

  // Returns whether there is such a folder.
  absl::StatusOr<bool> AddFolder(const std::string& key) {
    ASSIGN_OR_RETURN(const bool exists, Exists(key));
    if (!exists) return false;
    const size_t first_other = left_out_.size();
    ASSIGN_OR_RETURN(const int pictures, AddPictures(key, 1));
    if (pictures > 0) return true;
    ASSIGN_OR_RETURN(const bool is_table, AddParquetFiles(key, first_other));
    if (is_table) return true;
    return Invalid(store_.Describe(key), " is a folder with no ", kPictureFormats,
                   " files, nor Parquet; for other files, give a glob");
  }

  absl::StatusOr<int> AddPictures(const std::string& folder, int depth) {
    if (depth > kDeepestFile)
      return Invalid(store_.Describe(folder), " is nested too deeply; do its links form a loop?");
    ASSIGN_OR_RETURN(Keys keys, List(AsFolder(folder)));
    if (keys.empty() && IsPictureName(folder))
      return absl::NotFoundError(store_.Describe(folder) + " has gone");
    // An empty file is an error for the reader to report.
    if (keys.empty() && depth > 1 && HasParquetExtension(folder)) left_out_.push_back(folder);
    std::erase_if(keys, IsHiddenFromImages);
    for (std::string& key : keys) key.insert(0, AsFolder(folder));
    ASSIGN_OR_RETURN(const auto found, StatAll(keys));
    int pictures = 0;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (found[i].has_value() && IsPictureName(keys[i])) {
        files_[keys[i]] = *found[i];
        ++pictures;
      } else if (found[i].has_value() && found[i]->size > 0) {
        left_out_.push_back(keys[i]);
      } else {
        // Some tools mark a bucket's folder with an empty object of its name.
        ASSIGN_OR_RETURN(const int below, AddPictures(keys[i], depth + 1));
        pictures += below;
      }
    }
    return pictures;
  }

  Store& store_;
  const std::function<bool()>& cancelled_;
  std::map<std::string, BlobInfo> files_;
  Keys left_out_;
  bool matched_a_picture_ = false;
};

}  // namespace

UploadManifest FileSelection::ToManifest() const {
  UploadManifest manifest;
  for (const auto& [file_name, info] : files) {
    UploadManifest::File& file = *manifest.add_files();
    file.set_name(file_name);
    file.set_size(info.size);
  }
  return manifest;
}

RankRange RankRange::Of(const Job& job) {
  return {0, job.workers(), std::max(job.workers(), job.max_workers())};
}

std::string_view FolderAboveWildcards(std::string_view pattern) {
  return FolderOf(
      pattern.substr(0, std::min(pattern.find_first_of(kWildcards), pattern.find(kRank))));
}

absl::StatusOr<FileSelection> SelectFiles(Store& store, const JobInput& input, RankRange ranks,
                                          const std::function<bool()>& cancelled) {
  const std::string path = input.path.substr(0, input.path.find_last_not_of('/') + 1);
  const bool has_rank = input.is_data() && absl::StrContains(path, kRank);
  if (!has_rank) ranks = RankRange();
  Selector selector(store, cancelled);
  // As for the readers, a name that exists is not taken for a glob.
  ASSIGN_OR_RETURN(const bool literal, has_rank ? false : selector.Exists(path));
  std::string base(literal ? FolderOf(path) : FolderAboveWildcards(path));
  if (!input.is_data()) {
    if (!literal) return absl::NotFoundError("there is no " + store.Describe(path));
    RETURN_IF_ERROR(selector.AddModel(path, input.kind));
  }
  for (int rank = ranks.first; input.is_data() && rank < ranks.end; ++rank) {
    const std::string pattern = WithRank(path.substr(base.size()), rank);
    ASSIGN_OR_RETURN(const Keys keys, literal ? Keys{path} : selector.Expand(base, pattern));
    ASSIGN_OR_RETURN(const bool any,
                     selector.AddData(keys, input.kind == JobInput::Kind::kDataAndLabels,
                                      /*only_folders=*/path != input.path));
    if (!any && rank < ranks.optional_from)
      return absl::NotFoundError("no file matches " + store.Describe(base + pattern));
  }
  if (!selector.left_out().empty()) {
    spdlog::warn("{} files that are not {} are left out, such as {}", selector.left_out().size(),
                 kPictureFormats, store.Describe(selector.left_out()[0]));
  }
  // A picture that is named by itself has the name of its folder for its class.
  if (selector.matched_a_picture() && path.find('/', base.size()) == std::string::npos &&
      base.size() > 1) {
    base.resize(FolderOf(base.substr(0, base.size() - 1)).size());
  }

  FileSelection selection{base, path.substr(base.size())};
  for (const auto& [key, info] : selector.files()) selection.files[key.substr(base.size())] = info;
  RETURN_IF_ERROR(CheckNamesAndSizes(selection.ToManifest()));
  return selection;
}

std::vector<int> FilesOfRank(const UploadManifest& manifest, const std::string& name, int rank) {
  const std::string pattern = WithRank(name, rank);
  std::set<std::string> wanted;
  for (const UploadManifest::File& file : manifest.files()) {
    if (pattern != name &&
        fnmatch(pattern.c_str(), file.name().c_str(), FNM_PATHNAME | FNM_LEADING_DIR) != 0)
      continue;
    wanted.insert(file.name());
    if (pattern != name) wanted.insert(LabelsBeside(file.name()).value_or(""));
  }
  std::vector<int> indices;
  for (int i = 0; i < manifest.files_size(); ++i) {
    if (wanted.contains(manifest.files(i).name())) indices.push_back(i);
  }
  return indices;
}

}  // namespace tandem
