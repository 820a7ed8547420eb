// Writes objects. Each appears whole or not at all.
#pragma once

#include <string>
#include <string_view>

#include "common/base/file.h"
#include "common/store/s3/client.h"

namespace tandem::s3 {

absl::Status UploadBytes(Client& client, const std::string& object, std::string_view bytes);

// AlreadyExists if the object is there, unless an earlier try of this call has put it there.
absl::Status UploadIfAbsent(Client& client, const std::string& object, std::string_view bytes);

// A large file goes in parts, several at a time, in 64 MiB of memory for up to 625 GiB. A failure
// aborts the upload, so that the service keeps no parts.
absl::Status UploadFile(Client& client, const std::string& object, const Path& file);

}  // namespace tandem::s3
