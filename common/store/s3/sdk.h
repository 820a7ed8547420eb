// Starts the AWS SDK, and reads a client's settings from the environment and the user's profile.
#pragma once

#include <aws/s3/S3ClientConfiguration.h>

#include "common/store/s3_store.h"

namespace tandem::s3 {

// Call it before any other use of the SDK. The SDK then runs until the process ends. Thread-safe.
void StartSdk();

Aws::S3::S3ClientConfiguration ClientSettings(const S3Options& options);

}  // namespace tandem::s3
