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

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define TANDEM_FUNCTION(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(Find(#name))

template <typename Table>
absl::StatusOr<Table> LoadFunctions(Library library) {
  const absl::StatusOr<LoadedLibrary> loaded = LoadLibrary(library);
  if (!loaded.ok()) return loaded.status();
  Table table{{*loaded}};
  if (!table.status.ok()) return table.status;
  return table;
}

}  // namespace tandem::cuda
