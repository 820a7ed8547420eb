#include "kernels/cuda/library_search.h"

#include <cstdlib>

#include "tests/support/expect.h"

namespace tandem::cuda {
namespace {

TEST(LibrarySearch, FindsEachKindOfInstallInOrder) {
  const std::string name = "libtandem_test.so.1";
  const Path root = TestDir() / "a [folder]";
  std::vector<std::string> expected;
  for (const char* folder :
       {"named", "wheel/site-packages/nvidia/cudnn/lib",
        "venv/lib/python3.12/site-packages/nvidia/cu13/lib", "conda/lib", "toolkit/lib64", "",
        "home/.local/lib/python3.13/site-packages/nvidia/cu13/lib",
        "home/.cache/tandem/env-0123/lib/python3.13/site-packages/nvidia/cudnn/lib"}) {
    std::filesystem::create_directories(root / folder);
    expected.push_back(*folder == '\0' ? Path(name) : root / folder / name);
    if (*folder != '\0') WriteTestFile(expected.back(), "");
  }
  for (const auto& [variable, folder] : {std::pair{"LD_LIBRARY_PATH", "named"},
                                         {"VIRTUAL_ENV", "venv"},
                                         {"CONDA_PREFIX", "conda"},
                                         {"CUDA_HOME", "toolkit"},
                                         {"HOME", "home"}}) {
    setenv(variable, (root / folder).c_str(), 1);
  }
  unsetenv("TANDEM_CACHE");
  unsetenv("XDG_CACHE_HOME");
  EXPECT_EQ(CandidatesFor(name, root / "wheel/site-packages/tandem/tree/lib"), expected);
  EXPECT_THAT(CandidatesFor("libabsent.so", root), testing::ElementsAre("libabsent.so"));
}

}  // namespace
}  // namespace tandem::cuda
