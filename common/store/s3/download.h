// Streams an object, and takes a broken download up at the byte where it broke.
#pragma once

#include <string>

#include "common/store/s3/client.h"
#include "common/store/store.h"

namespace tandem::s3 {

// `take` gets each byte once, and all from one version of the object. If the object is replaced
// before a broken download is taken up, the result is Unavailable.
absl::Status Download(Client& client, const std::string& object, Store::Take take);

}  // namespace tandem::s3
