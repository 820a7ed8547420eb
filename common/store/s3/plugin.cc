// The Store that libtandem_s3.so exports.

#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/store/s3/client.h"
#include "common/store/s3/download.h"
#include "common/store/s3/sdk.h"
#include "common/store/s3/upload.h"
#include "common/store/s3_plugin.h"

namespace tandem::s3 {
namespace {

using Aws::S3::S3Client;

class S3Store final : public Store {
 public:
  S3Store(std::string bucket, std::string prefix, const S3Options& options)
      : bucket_(std::move(bucket)), prefix_(std::move(prefix)), options_(options) {}

  std::string Describe(const std::string& key) const override {
    return absl::StrCat("s3://", bucket_, "/", prefix_, key);
  }

  absl::Status Put(const std::string& key, std::string_view bytes) override {
    ASSIGN_OR_RETURN(const std::string object, ObjectOf(key));
    return Explain("write", key, UploadBytes(client(), object, bytes));
  }

  absl::Status PutFile(const std::string& key, const Path& file) override {
    ASSIGN_OR_RETURN(const std::string object, ObjectOf(key));
    return Explain("write", key, UploadFile(client(), object, file));
  }

  absl::Status Create(const std::string& key, std::string_view bytes) override {
    ASSIGN_OR_RETURN(const std::string object, ObjectOf(key));
    return Explain("write", key, UploadIfAbsent(client(), object, bytes));
  }

  absl::Status Read(const std::string& key, Take take) override {
    ASSIGN_OR_RETURN(const std::string object, ObjectOf(key));
    absl::Status taken;
    const absl::Status status =
        Download(client(), object, [&](std::string_view piece) { return taken = take(piece); });
    return taken.ok() ? Explain("read", key, status) : taken;
  }

  absl::StatusOr<BlobInfo> Stat(const std::string& key) override {
    if (key.empty() || key.ends_with('/'))
      return absl::NotFoundError(Describe(key) + " is a folder");
    ASSIGN_OR_RETURN(const std::string object, ObjectOf(key));
    const auto head =
        client().Send(&S3Client::HeadObject, Aws::S3::Model::HeadObjectRequest().WithKey(object));
    RETURN_IF_ERROR(Explain("read", key, head.status()));
    return BlobInfo{head->GetContentLength(), head->GetETag()};
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    const std::string prefix = prefix_ + folder;
    std::set<std::string> names;
    const auto add = [&](std::string_view object) {
      if (absl::ConsumePrefix(&object, prefix)) names.emplace(absl::StripSuffix(object, "/"));
    };
    Aws::S3::Model::ListObjectsV2Request request;
    request.WithPrefix(prefix).WithDelimiter("/");
    do {
      const auto page = client().Send(&S3Client::ListObjectsV2, request);
      RETURN_IF_ERROR(Explain("read", folder, page.status()));
      for (const auto& object : page->GetContents()) add(object.GetKey());
      for (const auto& inner : page->GetCommonPrefixes()) add(inner.GetPrefix());
      request.SetContinuationToken(page->GetNextContinuationToken());
    } while (!request.GetContinuationToken().empty());
    // Some tools mark a folder with an empty object of its name.
    names.erase("");
    return std::vector(names.begin(), names.end());
  }

  absl::Status Remove(const std::string& key) override {
    ASSIGN_OR_RETURN(const std::string object, ObjectOf(key));
    const absl::Status status =
        client()
            .Send(&S3Client::DeleteObject, Aws::S3::Model::DeleteObjectRequest().WithKey(object))
            .status();
    return absl::IsNotFound(status) ? absl::OkStatus() : Explain("remove", key, status);
  }

 private:
  // Made at the first request, since finding the region may take a request of its own.
  Client& client() {
    std::call_once(connected_, [this] {
      StartSdk();
      client_ = std::make_unique<Client>(bucket_, options_);
    });
    return *client_;
  }

  // libcurl resolves "." and ".." in a URL, which would lead out of the prefix. An empty name would
  // address the bucket.
  absl::StatusOr<std::string> ObjectOf(const std::string& key) const {
    for (const std::string_view part : absl::StrSplit(key, '/')) {
      if (part.empty() || part == "." || part == "..")
        return Invalid(Describe(key), " has a part that is empty, \".\" or \"..\"");
    }
    return prefix_ + key;
  }

  absl::Status Explain(std::string_view verb, const std::string& key,
                       const absl::Status& status) const {
    return WithContext(absl::StrCat("cannot ", verb, " ", Describe(key)), status);
  }

  const std::string bucket_;
  // Empty, or it ends in "/".
  const std::string prefix_;
  const S3Options options_;
  std::once_flag connected_;
  std::unique_ptr<Client> client_;
};

std::unique_ptr<Store> Open(const std::string& bucket, const std::string& prefix,
                            const S3Options& options) {
  return std::make_unique<S3Store>(bucket, prefix, options);
}

}  // namespace
}  // namespace tandem::s3

extern "C" const tandem::S3Plugin tandem_s3_plugin{&tandem::s3::Open};
