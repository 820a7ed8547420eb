#include "worker/data/list_files.h"

#include <glob.h>

#include <algorithm>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "common/base/status.h"
#include "worker/data/formats/readers.h"
#include "worker/data/parquet/parquet_folder.h"
#include "worker/data/scan.h"

namespace tandem {
namespace {

constexpr char kGlobWildcards[] = "*?[";
constexpr int kDeepestFolder = 32;

bool IsFolder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

// A glob can lead out of the roots, so its error must not tell what lies there.
absl::StatusOr<std::vector<Path>> ExpandWithin(const Path& pattern, const Roots& roots) {
  RETURN_IF_ERROR(roots.Check(pattern));
  absl::StatusOr<std::vector<Path>> files = Expand(pattern);
  const auto allowed = [&](const Path& file) { return roots.Check(file).ok(); };
  if (roots.allow_all() || (files.ok() && std::ranges::all_of(*files, allowed))) return files;
  return absl::PermissionDeniedError(
      pattern.string() + " matches no file, or one that lies outside what this daemon allows");
}

// Adds the files below `folder`, with `prefix` before their names. It returns false at the first
// picture, since the folder is then one of images.
absl::StatusOr<bool> ListUnlessPictures(const Path& folder, const std::string& prefix, int depth,
                                        const Roots& roots, std::vector<std::string>& names) {
  if (depth > kDeepestFolder)
    return Invalid(folder.string(), " is nested too deeply; do its links form a loop?");
  RETURN_IF_ERROR(roots.Check(folder));
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (IsHiddenFromImages(name)) continue;
    if (IsFolder(entry->path())) {
      ASSIGN_OR_RETURN(const bool listed, ListUnlessPictures(entry->path(), prefix + name + "/",
                                                             depth + 1, roots, names));
      if (!listed) return false;
    } else if (IsPictureName(name)) {
      return false;
    } else {
      names.push_back(prefix + name);
    }
  }
  if (error) return Invalid("cannot list ", folder.string(), ": ", error.message());
  return true;
}

// Nothing if it is not a folder of Parquet files.
absl::StatusOr<std::vector<Path>> ParquetFilesIn(const Path& folder, const Roots& roots,
                                                 std::vector<std::string>& notes) {
  std::vector<std::string> names;
  std::vector<Path> files;
  const absl::StatusOr<bool> listed = ListUnlessPictures(folder, "", 1, roots, names);
  // The reader of images reports its own errors.
  if (!listed.ok() && std::ranges::any_of(names, HasParquetExtension)) return listed.status();
  if (!listed.value_or(false)) return files;
  const absl::StatusOr<std::vector<std::string>> chosen = ChooseParquetFiles(names);
  RETURN_IF_ERROR(WithContext(folder.string(), chosen.status()));
  for (const std::string& name : *chosen)
    RETURN_IF_ERROR(roots.Check(files.emplace_back(folder / name)));
  std::erase_if(names, [&](const std::string& name) {
    return std::ranges::binary_search(*chosen, name) ||
           IsBookkeeping(Path(name).filename().native());
  });
  if (!files.empty() && !names.empty()) {
    notes.push_back(absl::StrCat(names.size(), " files in ", folder.string(),
                                 " that are not named as Parquet are left out, such as ",
                                 Quoted(std::ranges::min(names))));
  }
  return files;
}

}  // namespace

absl::StatusOr<std::vector<Path>> Expand(const Path& pattern) {
  if (Exists(pattern) || pattern.string().find_first_of(kGlobWildcards) == std::string::npos) {
    return std::vector{pattern};
  }
  glob_t found{};
  const absl::Cleanup release = [&found] { globfree(&found); };
  if (glob(pattern.c_str(), 0, nullptr, &found) != 0) {
    return absl::NotFoundError("no file matches " + pattern.string());
  }
  return std::vector<Path>(found.gl_pathv, found.gl_pathv + found.gl_pathc);
}

absl::StatusOr<std::vector<Path>> ListDataFiles(const Path& pattern, const Roots& roots,
                                                std::vector<std::string>& notes) {
  ASSIGN_OR_RETURN(const std::vector<Path> matches, ExpandWithin(pattern, roots));
  std::vector<Path> files;
  std::vector<Path> without_bookkeeping;
  bool parquet = false;
  for (const Path& match : matches) {
    std::vector<Path> inside;
    if (IsFolder(match)) {
      ASSIGN_OR_RETURN(inside, ParquetFilesIn(match, roots, notes));
    }
    parquet |= !inside.empty() || HasParquetExtension(match);
    if (inside.empty()) inside = {match};
    files.insert(files.end(), inside.begin(), inside.end());
    if (!IsBookkeeping(match.filename().native()))
      without_bookkeeping.insert(without_bookkeeping.end(), inside.begin(), inside.end());
  }
  return parquet && !without_bookkeeping.empty() ? without_bookkeeping : files;
}

Path BaseFolder(const Path& pattern) {
  if (Exists(pattern)) return IsFolder(pattern) ? pattern : pattern.parent_path();
  return Path(pattern.string().substr(0, pattern.string().find_first_of(kGlobWildcards)))
      .parent_path();
}

}  // namespace tandem
