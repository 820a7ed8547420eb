// A Store in S3 or a compatible service. The client and the AWS SDK are in libtandem_s3.so, which
// is loaded when the first such store is opened.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/store/store.h"

namespace tandem {

struct S3Options {
  // How often a request is sent before a passing error becomes an Unavailable status. The pauses
  // between 7 tries add up to 1.6 s at most, and those between 11 to 14 s.
  int tries = 11;
  // A request is broken off when no byte has moved for this long.
  double silence_seconds = 10;
  // If given, it is asked before every try, and an error stands for that try's result.
  std::function<absl::Status()> may_send;
};

// `url` is s3://BUCKET/PREFIX. Credentials, the region and the endpoint are found as AWS's own
// tools find them, at the store's first request. Opening touches no network. A store keeps its
// connections and credentials, so keep it for further requests.
absl::StatusOr<std::unique_ptr<Store>> OpenS3Store(const std::string& url,
                                                   const S3Options& options = {});

}  // namespace tandem
