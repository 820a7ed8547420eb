#include "worker/data/fashion_mnist.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <system_error>

#include "common/base/cache.h"
#include "common/base/status.h"
#include "spdlog/spdlog.h"
#include "worker/data/fetch.h"

namespace tandem {
namespace {

struct File {
  const char* name;
  // Of the contents, since Debian compresses them again. That also makes plain HTTP safe.
  const char* sha256;
};

constexpr std::array<File, 4> kFiles = {{
    {"train-images-idx3-ubyte.gz",
     "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"},
    {"train-labels-idx1-ubyte.gz",
     "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"},
    {"t10k-images-idx3-ubyte.gz",
     "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"},
    {"t10k-labels-idx1-ubyte.gz",
     "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"},
}};
constexpr char kPublisher[] = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com";
constexpr char kDebianFolder[] = "usr/share/datasets/fashion-mnist";

bool HasAllFiles(const Path& folder) {
  return std::ranges::all_of(kFiles, [&](const File& file) { return Exists(folder / file.name); });
}

DataConfig FilesIn(const Path& folder) {
  DataConfig files;
  files.set_train(std::filesystem::absolute(folder / kFiles[0].name));
  files.set_test(std::filesystem::absolute(folder / kFiles[2].name));
  return files;
}

absl::Status Install(const Path& from, const Path& folder) {
  for (const File& file : kFiles) RETURN_IF_ERROR(CheckSha256(from / file.name, file.sha256));
  RETURN_IF_ERROR(MakeDirectories(folder));
  for (const File& file : kFiles) {
    std::error_code error;
    std::filesystem::rename(from / file.name, folder / file.name, error);
    if (error) return absl::ErrnoToStatus(error.value(), "cannot write to " + folder.string());
  }
  return absl::OkStatus();
}

absl::Status FetchFromWeb(const std::string& base, const Path& scratch, const Path& folder) {
  for (const File& file : kFiles) {
    RETURN_IF_ERROR(Download(absl::StrCat(base, "/", file.name), scratch / file.name));
  }
  return Install(scratch, folder);
}

absl::Status Fetch(const Path& folder) {
  ASSIGN_OR_RETURN(const auto scratch, TemporaryDirectory::Create(folder.parent_path()));
  if (const char* mirror = std::getenv("TANDEM_DATASET_MIRROR")) {
    return FetchFromWeb(mirror, scratch->path(), folder);
  }
  absl::Status debian = UnpackDebianPackage("dataset-fashion-mnist", scratch->path());
  if (debian.ok()) debian = Install(scratch->path() / kDebianFolder, folder);
  if (debian.ok()) return debian;
  return WithContext(absl::StrCat(debian.message(), "; and from the publisher"),
                     FetchFromWeb(kPublisher, scratch->path(), folder));
}

}  // namespace

absl::StatusOr<DataConfig> FindFashionMnist(const Path& data_root) {
  const Path cached = CacheFolder() / "datasets" / "fashion-mnist";
  for (const Path& folder : {data_root / "fashion-mnist", Path("/") / kDebianFolder, cached}) {
    if (HasAllFiles(folder)) return FilesIn(folder);
  }
  RETURN_IF_ERROR(MakeDirectories(cached.parent_path()));
  // Several workers on one machine fetch it once.
  ASSIGN_OR_RETURN(const auto lock,
                   FileLock::Acquire(cached.parent_path() / "lock", /*wait=*/true));
  if (HasAllFiles(cached)) return FilesIn(cached);
  spdlog::info("fetching Fashion-MNIST (30 MB) into {}", cached.string());
  if (const absl::Status fetched = Fetch(cached); !fetched.ok()) {
    return absl::NotFoundError(absl::StrCat("cannot fetch Fashion-MNIST: ", fetched.message(),
                                            ". Put its four .gz files in ", cached.string()));
  }
  return FilesIn(cached);
}

}  // namespace tandem
