#include "common/store/s3/errors.h"

#include <curl/curl.h>

#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace tandem::s3 {
namespace {

using Aws::S3::S3Errors;

// The SDK gives libcurl's code only in its message.
bool IsUntrusted(const Aws::S3::S3Error& error) {
  const auto has = [&](CURLcode code) {
    return absl::StrContains(error.GetMessage(), absl::StrCat("curlCode: ", code, ","));
  };
  return has(CURLE_PEER_FAILED_VERIFICATION) || has(CURLE_SSL_CACERT_BADFILE);
}

}  // namespace

absl::Status ToStatus(const Aws::S3::S3Error& error) {
  if (error.GetErrorType() == S3Errors::NETWORK_CONNECTION) {
    if (!IsUntrusted(error)) return absl::UnavailableError(error.GetMessage());
    return absl::FailedPreconditionError(error.GetMessage() +
                                         "; name the service's authority in AWS_CA_BUNDLE");
  }
  const int code = static_cast<int>(error.GetResponseCode());
  // No request was made, as when the region or the endpoint is malformed.
  if (code <= 0) return absl::InvalidArgumentError(error.GetMessage());

  const std::string& name = error.GetExceptionName();
  std::string text = absl::StrCat(name, name.empty() ? "" : ", ", "HTTP status ", code);
  const auto& headers = error.GetResponseHeaders();
  if (const auto region = headers.find("x-amz-bucket-region");
      region != headers.end() && (code == 301 || name == "AuthorizationHeaderMalformed")) {
    absl::StrAppend(&text, "; set AWS_REGION to the bucket's region, ", region->second);
  }
  if (code == 404 && name != "NoSuchBucket") return absl::NotFoundError(text);
  if (code == 412) return absl::AlreadyExistsError(text);
  if (code == 501) return absl::UnimplementedError(text);
  // 409 is a race between conditional writes. An error under 200 broke off a long operation.
  // Whatever issued an expired token is expected to renew it.
  if (code >= 500 || code == 200 || code == 408 || code == 409 || code == 429 ||
      name == "RequestTimeout" || name == "IncompleteBody" || name == "ExpiredToken" ||
      error.ShouldRetry())
    return absl::UnavailableError(text);
  return code == 401 || code == 403 ? absl::PermissionDeniedError(text)
                                    : absl::FailedPreconditionError(text);
}

// A token that has expired gets a 400, and the answer to a HEAD names no cause.
bool MayBlameCredentials(const Aws::S3::S3Error& error) {
  const int code = static_cast<int>(error.GetResponseCode());
  const std::string& name = error.GetExceptionName();
  return code == 401 || code == 403 ||
         (code == 400 && (name.empty() || absl::StrContains(name, "Token")));
}

}  // namespace tandem::s3
