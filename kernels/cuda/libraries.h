// NVIDIA's libraries, which are loaded when an op first needs one. The plug-in links none of them,
// so a worker that only encodes and merges needs nothing but the driver.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace tandem::cuda {

enum class Library : uint8_t {
  kCublasLt,
  // cuDNN compiles some of its kernels with this.
  kNvrtc,
  kCudnn,
  // Tandem's own sdpa.h, which links cuDNN.
  kSdpa,
};

struct LoadedLibrary {
  void* handle;
  std::string path;
};

// How one of NVIDIA's libraries is installed.
struct Package {
  static Package Of(Library library) {
    if (library == Library::kCublasLt)
      return {"libcublasLt.so.13", "nvidia-cublas==13.*", "libcublas"};
    if (library == Library::kNvrtc)
      return {"libnvrtc.so.13", "nvidia-cuda-nvrtc==13.*", "cuda-nvrtc"};
    return {"libcudnn.so.9", "nvidia-cudnn-cu13", "libcudnn"};
  }

  // `cause` is empty if there is no such file.
  absl::Status Missing(const std::string& cause = "") const {
    return absl::UnavailableError(
        file_name + (cause.empty() ? " was not found" : " does not load (" + cause + ")") +
        "; install it with `pip install '" + pip + "'` or `conda install -c conda-forge " + conda +
        " cuda-version=13`, or put its folder in LD_LIBRARY_PATH");
  }

  std::string file_name;
  std::string pip;
  std::string conda;
};

// Loads the library, and any that it needs, for the life of the process. An error says what to
// install. Thread-safe.
absl::StatusOr<LoadedLibrary> LoadLibrary(Library library);

// A base for a table of a library's functions, each declared by TANDEM_FUNCTION.
struct FunctionTable {
  void* Find(const char* name) {
    void* function = dlsym(library.handle, name);
    if (function == nullptr)
      status.Update(absl::UnavailableError(library.path + " is too old: it has no " + name));
    return function;
  }

  LoadedLibrary library;
  absl::Status status{};
};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member.
#define TANDEM_FUNCTION(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(Find(#name))
// NOLINTEND(bugprone-macro-parentheses)

template <typename Table>
absl::StatusOr<Table> LoadFunctions(Library library) {
  const absl::StatusOr<LoadedLibrary> loaded = LoadLibrary(library);
  if (!loaded.ok()) return loaded.status();
  Table table{{*loaded}};
  if (!table.status.ok()) return table.status;
  return table;
}

}  // namespace tandem::cuda
