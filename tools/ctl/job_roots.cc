#include "tools/ctl/job_roots.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "absl/types/span.h"
#include "worker/data/scan_files.h"
#include "worker/remote/file_selection.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

// A daemon tries every root for every file, so more than these are replaced by their parents.
constexpr size_t kMostRoots = 32;

void AddFoldersOf(const fs::path& path, std::set<fs::path>& folders) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) return;
  if (!fs::is_directory(real, error)) {
    // Labels and config.json lie beside the name that was given.
    folders.insert({real.parent_path(), fs::canonical(path.parent_path(), error)});
    return;
  }
  if (!folders.insert(real).second) return;
  for (fs::recursive_directory_iterator entry(real, error), end; entry != end;
       entry.increment(error)) {
    if (entry->is_symlink(error)) AddFoldersOf(entry->path(), folders);
  }
}

}  // namespace

bool ExistsHere(const JobInput& input) {
  const auto files = Expand(absl::StrReplaceAll(input.path, {{"{rank}", "0"}}));
  return files.ok() && Exists(files->front());
}

std::vector<std::string> RootsFor(const Job& job) {
  std::set<fs::path> folders;
  std::vector<std::string> roots;
  for (const JobInput& input : InputsOf(job)) {
    const std::string& path = input.path;
    if (path.starts_with(kS3Scheme)) {
      const std::string_view folder = FolderAboveWildcards(path);
      roots.emplace_back(folder == kS3Scheme ? path : folder);
      continue;
    }
    AddFoldersOf(path, folders);
    glob_t found{};
    const absl::Cleanup release = [&found] { globfree(&found); };
    if (glob(absl::StrReplaceAll(path, {{"{rank}", "[0-9]*"}}).c_str(), 0, nullptr, &found) != 0)
      continue;
    for (const char* match : absl::MakeSpan(found.gl_pathv, found.gl_pathc))
      AddFoldersOf(match, folders);
  }
  while (folders.size() > kMostRoots) {
    std::set<fs::path> parents;
    for (const fs::path& folder : folders) parents.insert(folder.parent_path());
    folders = parents;
  }
  roots.insert(roots.begin(), folders.begin(), folders.end());
  if (!job.checkpoint().store().empty()) roots.push_back(job.checkpoint().store());
  return roots;
}

}  // namespace tandem
