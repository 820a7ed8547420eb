// The user's cache folder, and what is kept there.
#pragma once

#include <string>

#include "common/base/file.h"

namespace tandem {

// TANDEM_CACHE, or tandem/ in the user's cache folder.
Path CacheFolder();

// The copies of uploads and of files on S3.
inline Path RemoteFilesFolder() { return CacheFolder() / "remote-files"; }

// Where `run` and `launch` link the credentials of their cluster while it lasts.
Path RunCredentialsLink(const std::string& coordinator);

}  // namespace tandem
