#include "common/store/s3_store.h"

#include <curl/curl.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/trust.h"

namespace tandem {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

std::string Variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? otherwise : value;
}

// The text of each such element. Keys are of characters that XML does not escape.
std::vector<std::string> Elements(std::string_view xml, std::string_view name) {
  std::vector<std::string> texts = absl::StrSplit(xml, absl::StrCat("<", name, ">"));
  texts.erase(texts.begin());
  for (std::string& text : texts) text.resize(std::min(text.find('<'), text.size()));
  return texts;
}

struct Request {
  const char* method = "GET";
  // After the bucket.
  std::string target;
  FILE* body = nullptr;
  int64_t size = 0;
  bool only_if_absent = false;
  std::optional<Store::Take> take;
  // Set for a HEAD.
  BlobInfo* info = nullptr;
};

class S3Store final : public Store {
 public:
  S3Store(std::string bucket, std::string prefix)
      : bucket_(std::move(bucket)), prefix_(std::move(prefix)) {}

  std::string Describe(const std::string& key) const override {
    return absl::StrCat("s3://", bucket_, "/", prefix_, key);
  }

  absl::Status Put(const std::string& key, std::string_view bytes) override {
    return PutBytes(key, bytes, false);
  }
  absl::Status Create(const std::string& key, std::string_view bytes) override {
    return PutBytes(key, bytes, true);
  }

  absl::Status PutFile(const std::string& key, const Path& path) override {
    const File file(std::fopen(path.c_str(), "rbe"), std::fclose);
    if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot read " + path.string());
    std::error_code ignored;
    return Perform(key, {"PUT", TargetOf(key), file.get(),
                         static_cast<int64_t>(std::filesystem::file_size(path, ignored))});
  }

  absl::Status Read(const std::string& key, Take take) override {
    return Perform(key, {.target = TargetOf(key), .take = take});
  }

  absl::StatusOr<BlobInfo> Stat(const std::string& key) override {
    BlobInfo info;
    RETURN_IF_ERROR(Perform(key, {.method = "HEAD", .target = TargetOf(key), .info = &info}));
    return info;
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    const std::string prefix = prefix_ + folder;
    std::vector<std::string> names;
    for (std::vector<std::string> token = {""}; !token.empty();) {
      std::string xml;
      const auto take = [&](std::string_view piece) {
        xml += piece;
        return absl::OkStatus();
      };
      const std::string query =
          absl::StrCat("?", token[0].empty() ? "" : "continuation-token=" + Escape(token[0]) + "&",
                       "delimiter=%2F&list-type=2&prefix=", Escape(prefix));
      RETURN_IF_ERROR(Perform(folder, {.target = query, .take = take}));
      for (const char* element : {"Key", "Prefix"}) {
        for (const std::string& key : Elements(xml, element)) {
          const std::string_view name = absl::StripSuffix(absl::StripPrefix(key, prefix), "/");
          if (key.starts_with(prefix) && !name.empty()) names.emplace_back(name);
        }
      }
      token = Elements(xml, "NextContinuationToken");
      std::erase(token, "");
    }
    std::ranges::sort(names);
    return names;
  }

  absl::Status Remove(const std::string& key) override {
    const absl::Status status = Perform(key, {"DELETE", TargetOf(key)});
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }

 private:
  struct Transfer {
    CURL* curl;
    std::optional<Take> take;
    absl::Status taken;
    std::string error;
  };

  static std::string Escape(const std::string& text) {
    const std::unique_ptr<char, void (*)(void*)> escaped(curl_easy_escape(nullptr, text.c_str(), 0),
                                                         curl_free);
    return escaped.get();
  }

  static size_t OnData(const char* data, size_t /*one*/, size_t size, Transfer* transfer) {
    long code = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &code);
    if (code < 300 && transfer->take.has_value()) {
      transfer->taken = (*transfer->take)({data, size});
    } else if (transfer->error.size() < 4096) {
      transfer->error.append(data, size);
    }
    return transfer->taken.ok() ? size : CURL_WRITEFUNC_ERROR;
  }

  std::string TargetOf(const std::string& key) const { return absl::StrCat("/", prefix_, key); }

  absl::Status PutBytes(const std::string& key, std::string_view bytes, bool only_if_absent) {
    // One byte more, since a stream of none cannot be opened.
    std::string copy(bytes);
    const File file(fmemopen(copy.data(), copy.size() + 1, "r"), std::fclose);
    return Perform(key, {"PUT", TargetOf(key), file.get(), std::ssize(bytes), only_if_absent});
  }

  absl::Status Perform(const std::string& key, const Request& request) const {
    // A handle keeps its connection open for the thread's next request.
    thread_local const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(),
                                                                     curl_easy_cleanup);
    CURL* curl = handle.get();
    curl_easy_reset(curl);
    curl_slist* list = curl_slist_append(nullptr, "Expect:");
    if (request.only_if_absent) list = curl_slist_append(list, "If-None-Match: *");
    if (!token_.empty())
      list = curl_slist_append(list, ("x-amz-security-token: " + token_).c_str());
    const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(list, curl_slist_free_all);
    Transfer transfer{curl, request.take};
    curl_easy_setopt(
        curl, CURLOPT_URL,
        absl::StrCat(absl::StripSuffix(endpoint_, "/"), "/", bucket_, request.target).c_str());
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, list);
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, absl::StrCat("aws:amz:", region_, ":s3").c_str());
    curl_easy_setopt(curl, CURLOPT_USERNAME, access_key_.c_str());
    curl_easy_setopt(curl, CURLOPT_PASSWORD, secret_key_.c_str());
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &OnData);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    TrustSystemAuthorities(curl);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 3L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 10L);
    if (request.body != nullptr) {
      curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
      curl_easy_setopt(curl, CURLOPT_READDATA, request.body);
      curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, curl_off_t{request.size});
    }
    if (request.info != nullptr) curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    const CURLcode result = curl_easy_perform(curl);
    RETURN_IF_ERROR(transfer.taken);
    const std::string what =
        absl::StrCat("cannot ", request.take.has_value() ? "read " : "write ", Describe(key), ": ");
    if (result != CURLE_OK) return absl::UnavailableError(what + curl_easy_strerror(result));
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    if (curl_header* tag = nullptr;
        request.info != nullptr &&
        curl_easy_header(curl, "ETag", 0, CURLH_HEADER, -1, &tag) == CURLHE_OK) {
      request.info->version = tag->value;
      curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &request.info->size);
    }
    if (code < 300) return absl::OkStatus();
    const std::vector<std::string> names = Elements(transfer.error, "Code");
    const std::string message =
        absl::StrCat(what, names.empty() ? "" : names[0] + ", ", "HTTP status ", code);
    if (code == 404 && std::ranges::count(names, "NoSuchBucket") == 0)
      return absl::NotFoundError(message);
    if (code == 412) return absl::AlreadyExistsError(message);
    if (code >= 500 || code == 409 || code == 429) return absl::UnavailableError(message);
    return absl::PermissionDeniedError(message);
  }

  const std::string bucket_;
  // Empty, or it ends in "/".
  const std::string prefix_;
  const std::string region_ = Variable("AWS_REGION", "us-east-1");
  const std::string endpoint_ =
      Variable("AWS_ENDPOINT_URL", absl::StrCat("https://s3.", region_, ".amazonaws.com"));
  const std::string access_key_ = Variable("AWS_ACCESS_KEY_ID");
  const std::string secret_key_ = Variable("AWS_SECRET_ACCESS_KEY");
  const std::string token_ = Variable("AWS_SESSION_TOKEN");
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenS3Store(const std::string& url) {
  const std::vector<std::string> parts =
      absl::StrSplit(absl::StripPrefix(url, "s3://"), '/', absl::SkipEmpty());
  const auto is_plain = [](const std::string& part) {
    return part[0] != '.' && std::ranges::all_of(part, [](char c) {
             return absl::ascii_isalnum(c) || absl::StrContains("-_.", c);
           });
  };
  if (parts.empty() || !std::ranges::all_of(parts, is_plain)) {
    return Invalid(url, " is not s3://BUCKET/PREFIX in letters, digits, -, _ and .");
  }
  if (Variable("AWS_ACCESS_KEY_ID").empty() || Variable("AWS_SECRET_ACCESS_KEY").empty()) {
    return Invalid(
        url, " needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the coordinator's environment");
  }
  std::string prefix;
  for (size_t i = 1; i < parts.size(); ++i) absl::StrAppend(&prefix, parts[i], "/");
  return std::make_unique<S3Store>(parts[0], prefix);
}

}  // namespace tandem
