// The hub's HTTP protocol for the files of one model: /OWNER/NAME/resolve/REVISION/FILE.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/hub/cancellation.h"
#include "worker/hub/http.h"
#include "worker/hub/settings.h"

namespace tandem::hf {

// What the hub says about a file. `commit` and `etag` are safe as parts of a path.
struct FileInfo {
  bool exists = false;
  // Empty for a missing file if the server, as mirrors do, answers 403 or 404 and gives no reason.
  std::string commit;
  std::string etag;
  std::optional<int64_t> size;
  int http_status = 0;
};

// Thread-safe. Errors that a retry may cure are Unavailable.
class Client {
 public:
  // kBrief is one short attempt, for when the cache can answer instead.
  enum class Patience : uint8_t { kBrief, kFull };
  using Receiver = absl::FunctionRef<absl::Status(int64_t offset, std::string_view data)>;

  // `model` is OWNER/NAME.
  Client(Settings settings, std::string model, CancelCheck cancelled);

  absl::StatusOr<FileInfo> Stat(const std::string& revision, const std::string& file,
                                Patience patience) const;

  // Makes one attempt to pass the file, from `first_byte` to its end, to `receive`. A server that
  // cannot serve that range sends the file from offset 0.
  absl::Status Read(const std::string& commit, const std::string& file, int64_t first_byte,
                    Receiver receive) const;

 private:
  std::string FileUrl(const std::string& revision, const std::string& file) const;
  // Follows redirects for as long as `wants_more`, which sees every response, returns true. Leaves
  // the last URL in `request`.
  absl::StatusOr<HttpResponse> Follow(
      HttpRequest& request, absl::FunctionRef<bool(const HttpResponse&)> wants_more) const;
  absl::StatusOr<FileInfo> StatOnce(const std::string& revision, const std::string& file,
                                    double timeout) const;
  absl::Status ResponseError(const HttpResponse& response, const std::string& url,
                             const std::string& revision) const;

  Settings settings_;
  std::string origin_;
  std::string model_;
  CancelCheck cancelled_;
};

}  // namespace tandem::hf
