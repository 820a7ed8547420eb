// kernels/cuda/libraries.h, where every library's functions are in the emulator itself.

#include "kernels/cuda/libraries.h"

#include <mutex>

#include "absl/strings/match.h"
#include "kernels/cuda/emulator/emulator.h"

namespace tandem::cuda {

absl::StatusOr<LoadedLibrary> LoadLibrary(Library library) {
  const char* name = library == Library::kCublasLt ? "cublasLt" : "cudnn";
  if (library != Library::kNvrtc && absl::StrContains(emulator::settings().missing, name))
    return Package::Of(library).Missing();
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  emulator::counts().libraries.insert(name);
  // From within the plug-in, this handle finds the plug-in's own symbols too.
  return LoadedLibrary{RTLD_DEFAULT, "emulated"};
}

}  // namespace tandem::cuda
