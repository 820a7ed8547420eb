#include "common/inputs/manifest.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "common/base/safe_file_name.h"
#include "common/base/sha256.h"
#include "common/base/status.h"
#include "utf8_validity.h"

namespace tandem {
namespace {

constexpr int64_t kDiskBlock = 4096;
// Far above any limit, and low enough for no sum to overflow.
constexpr int64_t kLargestTotal = int64_t{1} << 56;

}  // namespace

absl::Status CheckUploadName(std::string_view name) {
  if (!IsSafeFileName(name) || !utf8_range::IsStructurallyValid(name) ||
      std::ranges::count(name, '/') > kDeepestFile) {
    return Invalid("\"", absl::CHexEscape(name.substr(0, 200)),
                   "\" is not a relative path in UTF-8 without \"..\", backslashes and control "
                   "characters");
  }
  const std::string_view own = name.substr(name.rfind('/') + 1);
  if (own == "key.pem" || own == "ca-key.pem")
    return Invalid(name, " is a private key, which must not leave its machine");
  return absl::OkStatus();
}

absl::Status CheckNamesAndSizes(const UploadManifest& manifest) {
  const auto& files = manifest.files();
  if (files.empty()) return Invalid("the manifest has no files");
  if (manifest.ByteSizeLong() > kLargestManifest) {
    return Invalid(files.size(), " files are too many to list in ",
                   BinarySizeText(kLargestManifest), "; pack them into arrays");
  }
  int64_t total = 0;
  for (int i = 0; i < files.size(); ++i) {
    const std::string& name = files[i].name();
    RETURN_IF_ERROR(CheckUploadName(name));
    if (files[i].size() < 0 || files[i].size() > kLargestTotal - total)
      return Invalid(name, " cannot have ", files[i].size(), " bytes");
    total += files[i].size();
    if (i > 0 && files[i - 1].name() >= name)
      return Invalid(name, " is out of order in the manifest, or is there twice");
    const auto below = std::ranges::lower_bound(files, name + "/", {}, &UploadManifest::File::name);
    if (below != files.end() && below->name().starts_with(name + "/"))
      return Invalid(name, " is both a file and a folder in the manifest");
  }
  return absl::OkStatus();
}

absl::StatusOr<UploadManifest> ParseManifest(std::string_view bytes) {
  UploadManifest manifest;
  if (bytes.size() > kLargestManifest || !manifest.ParseFromString(bytes))
    return Invalid("the upload's manifest is damaged or too long");
  RETURN_IF_ERROR(CheckNamesAndSizes(manifest));
  for (const UploadManifest::File& file : manifest.files()) {
    if (!IsSha256(file.sha256())) return Invalid(file.name(), " has no SHA-256 in the manifest");
  }
  return manifest;
}

int64_t CountedBytes(const UploadManifest& manifest) {
  int64_t bytes = 0;
  for (const UploadManifest::File& file : manifest.files())
    bytes += std::max(file.size(), kDiskBlock);
  return bytes;
}

absl::Status CheckUploadSize(int64_t bytes, const UploadLimits& limits) {
  if (bytes <= limits.most_bytes()) return absl::OkStatus();
  return Invalid("the upload has ", BinarySizeText(bytes),
                 " with each file counted as at least 4 KiB, and the coordinator takes at most ",
                 BinarySizeText(limits.most_bytes()),
                 "; raise upload_gb, and if need be uploads_gb, in its config, or put the files on "
                 "S3 or under "
                 "each worker's data_root");
}

int64_t GibToBytes(double gib) { return std::llround(std::ldexp(gib, 30)); }

std::string BinarySizeText(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " bytes");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return absl::StrFormat("%.1f %s", size, kUnits[unit]);
}

}  // namespace tandem
