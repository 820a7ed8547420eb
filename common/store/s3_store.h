// A Store in an S3-compatible service, through libcurl, which signs the requests.
#pragma once

#include <memory>
#include <string>

#include "common/store/store.h"

namespace tandem {

// `url` is s3://BUCKET/PREFIX. The rest comes from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if
// set, AWS_SESSION_TOKEN, AWS_REGION and AWS_ENDPOINT_URL. A service that cannot be reached, or
// asks for patience, gives Unavailable errors.
absl::StatusOr<std::unique_ptr<Store>> OpenS3Store(const std::string& url);

}  // namespace tandem
