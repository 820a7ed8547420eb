// Sends requests to one bucket, and again after passing errors. Thread-safe.
#pragma once

#include <aws/s3/S3Client.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/status.h"
#include "common/store/s3/credentials.h"
#include "common/store/s3_store.h"

namespace tandem::s3 {

class Client {
 public:
  template <typename Request, typename Result>
  using Operation =
      Aws::Utils::Outcome<Result, Aws::S3::S3Error> (Aws::S3::S3Client::*)(const Request&) const;
  // Sends one request, and returns its error if it has one.
  using Attempt = absl::FunctionRef<std::optional<Aws::S3::S3Error>(const Aws::S3::S3Client&)>;

  Client(std::string bucket, const S3Options& options);

  const std::string& bucket() const { return bucket_; }

  // Repeats `attempt` after passing errors, with growing pauses, and after a refusal if there are
  // other credentials by then.
  absl::Status Retry(Attempt attempt);

  // Runs an operation of the SDK on the bucket, through Retry.
  template <typename Request, typename Result>
  absl::StatusOr<Result> Send(Operation<Request, Result> operation, Request request) {
    request.SetBucket(bucket_);
    Result result;
    RETURN_IF_ERROR(Retry([&](const Aws::S3::S3Client& sdk) -> std::optional<Aws::S3::S3Error> {
      if (const std::shared_ptr<Aws::IOStream> body = request.GetBody()) {
        body->clear();
        body->seekg(0);
      }
      auto outcome = (sdk.*operation)(request);
      if (!outcome.IsSuccess()) return outcome.GetError();
      result = outcome.GetResultWithOwnership();
      return std::nullopt;
    }));
    return result;
  }

 private:
  absl::Status TryOnce(Attempt attempt, bool& has_new_credentials);

  const std::string bucket_;
  const int tries_;
  const std::function<absl::Status()> may_send_;
  const std::shared_ptr<ReloadingCredentials> credentials_;
  const Aws::S3::S3Client sdk_;
  std::atomic<bool> has_had_credentials_ = false;
};

// A request's body. It does not copy `bytes`, which must outlive it.
std::shared_ptr<Aws::IOStream> BodyOf(std::string_view bytes);

}  // namespace tandem::s3
