#include "common/store/s3/client.h"

#include <aws/core/utils/stream/PreallocatedStreamBuf.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "absl/random/random.h"
#include "common/base/clock.h"
#include "common/store/s3/errors.h"
#include "common/store/s3/sdk.h"

namespace tandem::s3 {
namespace {

constexpr double kFirstPauseSeconds = 0.025;
constexpr double kLongestPauseSeconds = 4;
// Tries that each wait out a timeout end this long after the first failure.
constexpr double kRetrySeconds = 30;

class ViewStream final : public Aws::IOStream {
 public:
  explicit ViewStream(std::string_view bytes)
      : Aws::IOStream(nullptr),
        buffer_(reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())), bytes.size()) {
    rdbuf(&buffer_);
  }

 private:
  Aws::Utils::Stream::PreallocatedStreamBuf buffer_;
};

}  // namespace

Client::Client(std::string bucket, const S3Options& options)
    : bucket_(std::move(bucket)),
      tries_(options.tries),
      may_send_(options.may_send),
      credentials_(std::make_shared<ReloadingCredentials>()),
      sdk_(credentials_, nullptr, ClientSettings(options)) {}

absl::Status Client::TryOnce(Attempt attempt, bool& has_new_credentials) {
  const Aws::Auth::AWSCredentials used = credentials_->GetAWSCredentials();
  absl::Status status;
  if (used.IsEmpty()) {
    // A source that has given credentials before is probably being rewritten, or is briefly away.
    status = absl::Status(
        has_had_credentials_ ? absl::StatusCode::kUnavailable
                             : absl::StatusCode::kFailedPrecondition,
        "found no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give this "
        "process a profile or a role");
  } else {
    has_had_credentials_ = true;
    if (may_send_) RETURN_IF_ERROR(may_send_());
    const std::optional<Aws::S3::S3Error> error = attempt(sdk_);
    if (!error.has_value()) return absl::OkStatus();
    status = ToStatus(*error);
    if (!MayBlameCredentials(*error)) return status;
  }
  credentials_->ReloadIfOlderThan(Now());
  has_new_credentials = credentials_->GetAWSCredentials() != used;
  return status;
}

absl::Status Client::Retry(Attempt attempt) {
  double deadline = INFINITY;
  double pause = kFirstPauseSeconds;
  bool has_changed_credentials = false;
  for (int tried = 1;; ++tried) {
    bool has_new_credentials = false;
    absl::Status status = TryOnce(attempt, has_new_credentials);
    if (status.ok() || tried >= tries_ || Now() > deadline) return status;
    // Some sources issue new credentials at every call, so one change must do.
    if (has_new_credentials && !std::exchange(has_changed_credentials, true)) continue;
    if (!absl::IsUnavailable(status)) return status;
    deadline = std::min(deadline, Now() + kRetrySeconds);
    std::this_thread::sleep_for(Seconds(absl::Uniform(absl::BitGen(), pause / 2, pause)));
    pause = std::min(2 * pause, kLongestPauseSeconds);
  }
}

std::shared_ptr<Aws::IOStream> BodyOf(std::string_view bytes) {
  return std::make_shared<ViewStream>(bytes);
}

}  // namespace tandem::s3
