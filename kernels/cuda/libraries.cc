#include "kernels/cuda/libraries.h"

#include <link.h>
#include <nvrtc.h>

#include <filesystem>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/library_search.h"

namespace tandem::cuda {
namespace {

using Path = std::filesystem::path;

Path PluginFolder() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&PluginFolder), &own);
  return std::filesystem::absolute(own.dli_fname).parent_path();
}

absl::StatusOr<LoadedLibrary> Open(const std::string& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  link_map* map = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0)
    return absl::UnavailableError(dlerror());
  return LoadedLibrary{handle, map->l_name};
}

// The error is that of the first file that exists, since the loader's own only says "not found".
absl::StatusOr<LoadedLibrary> Find(Library wanted) {
  const Package package = Package::Of(wanted);
  const std::string& file_name = package.file_name;
  std::string cause;
  for (const std::string& candidate : CandidatesFor(file_name, PluginFolder())) {
    absl::StatusOr<LoadedLibrary> library = Open(candidate);
    if (library.ok()) return library;
    if (cause.empty() && candidate != file_name) cause = library.status().message();
  }
  return package.Missing(cause);
}

// Loads a file that lies beside a library, and that the library would otherwise open by its bare
// name and not find.
absl::Status LoadPart(const LoadedLibrary& library, const std::string& file_name) {
  absl::Status status = Open(Path(library.path).replace_filename(file_name)).status();
  if (status.ok()) return status;
  return absl::UnavailableError(absl::StrCat("a part of ", library.path, " does not load (",
                                             status.message(), "); install it again"));
}

absl::StatusOr<LoadedLibrary> LoadNvrtc() {
  absl::StatusOr<LoadedLibrary> nvrtc = Find(Library::kNvrtc);
  if (!nvrtc.ok()) return nvrtc;
  int major = 0;
  int minor = 0;
  if (void* version = dlsym(nvrtc->handle, "nvrtcVersion"))
    reinterpret_cast<decltype(&nvrtcVersion)>(version)(&major, &minor);
  absl::Status status = LoadPart(*nvrtc, absl::StrCat("libnvrtc-builtins.so.", major, ".", minor));
  return status.ok() ? nvrtc : status;
}

absl::StatusOr<LoadedLibrary> LoadCudnn() {
  for (const Library needed : {Library::kCublasLt, Library::kNvrtc}) {
    if (absl::StatusOr<LoadedLibrary> library = LoadLibrary(needed); !library.ok()) return library;
  }
  absl::StatusOr<LoadedLibrary> cudnn = Find(Library::kCudnn);
  if (!cudnn.ok()) return cudnn;
  // cuDNN loads its parts as it goes, and aborts the process if one is missing.
  for (const char* name :
       {"graph", "ops", "cnn", "heuristic", "engines_precompiled", "engines_runtime_compiled"}) {
    absl::Status status = LoadPart(*cudnn, absl::StrCat("libcudnn_", name, ".so.9"));
    if (!status.ok()) return status;
  }
  return cudnn;
}

}  // namespace

absl::StatusOr<LoadedLibrary> LoadLibrary(Library library) {
  switch (library) {
    case Library::kCublasLt:
      return Find(Library::kCublasLt);
    case Library::kNvrtc:
      return LoadNvrtc();
    case Library::kCudnn:
      return LoadCudnn();
    case Library::kSdpa:
      break;
  }
  const absl::StatusOr<LoadedLibrary> cudnn = LoadCudnn();
  return cudnn.ok() ? Open(PluginFolder() / "libtandem_sdpa.so") : cudnn;
}

}  // namespace tandem::cuda
