// Finds Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research, MIT licence), or fetches it.
#pragma once

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "proto/job.pb.h"

namespace tandem {

// Returns its files, with absolute paths. It looks in DATA_ROOT/fashion-mnist, where Debian
// installs it, and in the user's cache. Failing that it fills the cache: from TANDEM_DATASET_MIRROR
// if that is set, and otherwise from Debian's package or the publisher. What it fetches is checked
// by SHA-256.
absl::StatusOr<DataConfig> FindFashionMnist(const Path& data_root);

}  // namespace tandem
