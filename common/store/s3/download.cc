#include "common/store/s3/download.h"

#include <aws/core/http/HttpResponse.h>
#include <aws/s3/model/GetObjectRequest.h>

#include <algorithm>
#include <cstdint>
#include <sstream>

#include "absl/strings/numbers.h"

namespace tandem::s3 {
namespace {

using Aws::Http::HttpResponseCode;

class ResumableDownload {
 public:
  ResumableDownload(std::string bucket, std::string object, Store::Take take)
      : bucket_(std::move(bucket)), object_(std::move(object)), take_(take) {}

  int64_t taken() const { return taken_; }
  // An error that no retry mends.
  const absl::Status& failure() const { return failure_; }

  // Asks for the bytes that `take` has not had.
  std::optional<Aws::S3::S3Error> Continue(const Aws::S3::S3Client& sdk) {
    Aws::S3::Model::GetObjectRequest request;
    request.SetBucket(bucket_);
    request.SetKey(object_);
    if (taken_ > 0) request.SetRange(absl::StrCat("bytes=", taken_, "-"));
    request.SetResponseStreamFactory([] { return Aws::New<std::stringstream>("tandem"); });
    request.SetDataReceivedEventHandler([this](const auto* /*request*/,
                                               Aws::Http::HttpResponse* response,
                                               int64_t /*bytes*/) { OnData(*response); });
    request.SetContinueRequestHandler([this](const auto* /*request*/) { return failure_.ok(); });
    position_.reset();
    const auto outcome = sdk.GetObject(request);
    if (!failure_.ok() || taken_ == size_) return std::nullopt;
    if (outcome.IsSuccess()) {
      // No data came, so the object is empty now.
      if (taken_ > position_.value_or(0)) failure_ = Replaced();
    } else if (outcome.GetError().GetResponseCode() ==
               HttpResponseCode::REQUESTED_RANGE_NOT_SATISFIABLE) {
      failure_ = Replaced();
    } else {
      return outcome.GetError();
    }
    return std::nullopt;
  }

 private:
  static absl::Status Replaced() {
    return absl::UnavailableError("the object was replaced during its download");
  }

  void OnFirstData(const Aws::Http::HttpResponse& response) {
    const auto header = [&](const char* name) {
      return response.HasHeader(name) ? response.GetHeader(name) : "";
    };
    // A service that ignores ranges starts from the beginning.
    position_ = response.GetResponseCode() == HttpResponseCode::PARTIAL_CONTENT ? taken_ : 0;
    if (taken_ == 0) {
      version_ = header("etag");
      if (!absl::SimpleAtoi(header("content-length"), &size_)) size_ = -1;
    } else if (header("etag") != version_) {
      failure_ = Replaced();
    }
  }

  // Empties the response's stream into `take`. An error's body stays there for the SDK to parse.
  void OnData(const Aws::Http::HttpResponse& response) {
    if (response.GetResponseCode() != HttpResponseCode::OK &&
        response.GetResponseCode() != HttpResponseCode::PARTIAL_CONTENT)
      return;
    if (!position_.has_value()) OnFirstData(response);
    auto& body = static_cast<std::stringstream&>(response.GetResponseBody());
    const std::string_view received = body.view();
    const std::string_view fresh =
        received.substr(std::min<int64_t>(taken_ - *position_, std::ssize(received)));
    *position_ += std::ssize(received);
    if (failure_.ok() && !fresh.empty()) {
      failure_ = take_(fresh);
      taken_ += std::ssize(fresh);
    }
    body.str("");
  }

  const std::string bucket_;
  const std::string object_;
  const Store::Take take_;
  int64_t taken_ = 0;
  // The object's size, or -1, and its ETag, as the first response gave them.
  int64_t size_ = -1;
  std::string version_;
  // The offset in the object of the present response's next byte, once that response has data.
  std::optional<int64_t> position_;
  absl::Status failure_;
};

}  // namespace

absl::Status Download(Client& client, const std::string& object, Store::Take take) {
  ResumableDownload download(client.bucket(), object, take);
  // A try that brings new bytes ends its series of retries, so a long download may break often.
  for (bool broke = true; broke;) {
    broke = false;
    RETURN_IF_ERROR(client.Retry([&](const Aws::S3::S3Client& sdk) {
      const int64_t before = download.taken();
      std::optional<Aws::S3::S3Error> error = download.Continue(sdk);
      broke = error.has_value() && download.taken() > before;
      if (broke) error.reset();
      return error;
    }));
  }
  return download.failure();
}

}  // namespace tandem::s3
