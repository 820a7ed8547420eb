#include "kernels/cuda/library_search.h"

#include <glob.h>

#include <cstdlib>
#include <ranges>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace tandem::cuda {
namespace {

std::string Variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

class Search {
 public:
  explicit Search(std::string file_name) : file_name_(std::move(file_name)) {}

  // Looks in the folders below `root` that match `pattern`, later versions first. An empty root is
  // a variable that is not set.
  void Below(const std::string& root, const std::string& pattern) {
    if (root.empty()) return;
    const std::string literal =
        absl::StrReplaceAll(root, {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
    glob_t matches{};
    if (glob(absl::StrCat(literal, pattern, "/", file_name_).c_str(), 0, nullptr, &matches) == 0) {
      for (const char* path : std::span(matches.gl_pathv, matches.gl_pathc) | std::views::reverse)
        found.emplace_back(path);
    }
    globfree(&matches);
  }

  // A virtual or conda environment, with pip's packages in it.
  void InEnvironment(const std::string& root, const std::string& pattern = "") {
    Below(root, pattern + "/lib/python3*/*-packages/nvidia/*/lib");
    Below(root, pattern + "/lib");
  }

  std::vector<std::string> found;

 private:
  std::string file_name_;
};

}  // namespace

std::vector<std::string> CandidatesFor(const std::string& file_name,
                                       const std::filesystem::path& plugin_folder) {
  Search search(file_name);
  for (const std::string_view folder : absl::StrSplit(Variable("LD_LIBRARY_PATH"), ':'))
    search.Below(std::string(folder), "");
  search.Below(plugin_folder, "");
  // In a wheel, the plug-in is in site-packages/tandem/tree/lib.
  search.Below(plugin_folder.parent_path().parent_path().parent_path(), "/nvidia/*/lib");
  search.InEnvironment(Variable("VIRTUAL_ENV"));
  search.InEnvironment(Variable("CONDA_PREFIX"));
  search.Below(Variable("CUDA_HOME"), "/lib*");
  search.found.push_back(file_name);
  search.Below("/usr/local", "/cuda*/lib64");
  search.InEnvironment("/usr/local");
  const std::string home = Variable("HOME");
  search.InEnvironment(home, "/.local");
  // The pinned environment that the plug-in is built with; see tools/toolchain.sh.
  search.InEnvironment(
      Variable("TANDEM_CACHE", Variable("XDG_CACHE_HOME", home + "/.cache") + "/tandem"), "/env-*");
  return search.found;
}

}  // namespace tandem::cuda
