#include "worker/data/fetch.h"

#include <curl/curl.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "common/base/process.h"
#include "common/base/sha256.h"
#include "common/base/status.h"
#include "common/base/trust.h"
#include "worker/data/formats/byte_reader.h"

namespace tandem {

absl::Status Download(const std::string& url, const Path& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "wbe"), std::fclose);
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot write " + path.string());
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, file.get());
  curl_easy_setopt(curl.get(), CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  TrustSystemAuthorities(curl.get());
  curl_easy_setopt(curl.get(), CURLOPT_MAXFILESIZE, 1L << 30);
  curl_easy_setopt(curl.get(), CURLOPT_CONNECTTIMEOUT, 15L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_LIMIT, 1000L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_TIME, 30L);
  const CURLcode result = curl_easy_perform(curl.get());
  if (result == CURLE_OK) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(url, ": ", curl_easy_strerror(result)));
}

absl::Status UnpackDebianPackage(const std::string& package, const Path& folder) {
  constexpr double kTimeout = 600;
  if (!RunCommand({"apt-get", "download", package}, kTimeout, folder).ok()) {
    // A new machine has no package lists, and only root may update the system's.
    const Path lists = std::filesystem::absolute(folder / "lists");
    RETURN_IF_ERROR(MakeDirectories(lists / "partial"));
    for (std::vector<std::string> command :
         {std::vector<std::string>{"update"}, std::vector<std::string>{"download", package}}) {
      command.insert(command.begin(), {"apt-get", "-o", "Dir::State::lists=" + lists.string(), "-o",
                                       "Dir::Cache=" + lists.parent_path().string()});
      RETURN_IF_ERROR(RunCommand(command, kTimeout, folder).status());
    }
  }
  for (const Path& file : std::filesystem::directory_iterator(folder)) {
    if (file.extension() == ".deb") {
      return RunCommand({"dpkg-deb", "--extract", file, folder}, kTimeout).status();
    }
  }
  return absl::NotFoundError("apt-get downloaded no package " + package);
}

absl::Status CheckSha256(const Path& path, std::string_view expected) {
  ASSIGN_OR_RETURN(ByteReader reader, ByteReader::Open(path));
  Sha256 hash;
  std::vector<char> buffer(1 << 20);
  for (size_t read = buffer.size(); read == buffer.size();) {
    ASSIGN_OR_RETURN(read, reader.Read(buffer.data(), buffer.size()));
    hash.Add({buffer.data(), read});
  }
  if (hash.Finish() == expected) return absl::OkStatus();
  return absl::DataLossError(path.filename().string() + " does not match its SHA-256");
}

}  // namespace tandem
