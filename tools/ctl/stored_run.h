// What an earlier `tandem run` has left in its folder.
#pragma once

#include <optional>

#include "common/base/file.h"
#include "proto/schema.pb.h"

namespace tandem {

struct StoredRun {
  // The last job in a run's folder. Nothing unless it has a checkpoint there that can be read.
  static std::optional<StoredRun> Find(const Path& dir);

  Schema reading_rules;
  bool succeeded = false;
};

}  // namespace tandem
