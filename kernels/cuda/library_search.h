// Where users have NVIDIA's libraries: from pip, from conda, or from the system.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tandem::cuda {

// The files of that name that exist, best first. `plugin_folder` is the one that holds the plug-in.
// The name alone is in the list too, at the place of the dynamic loader's own search.
std::vector<std::string> CandidatesFor(const std::string& file_name,
                                       const std::filesystem::path& plugin_folder);

}  // namespace tandem::cuda
