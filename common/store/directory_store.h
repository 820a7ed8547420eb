// A Store whose blobs are the files under a folder.
#pragma once

#include <memory>

#include "common/store/store.h"

namespace tandem {

std::unique_ptr<Store> NewDirectoryStore(Path root);

}  // namespace tandem
