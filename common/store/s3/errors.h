// What the SDK's errors mean to a Store's caller.
#pragma once

#include <aws/s3/S3Errors.h>

#include "absl/status/status.h"

namespace tandem::s3 {

// A passing error, which another try may not meet, is Unavailable. A failed condition, such as
// If-None-Match, is AlreadyExists.
absl::Status ToStatus(const Aws::S3::S3Error& error);

// Whether other credentials might have been accepted.
bool MayBlameCredentials(const Aws::S3::S3Error& error);

}  // namespace tandem::s3
