// From a file and its overrides to a checked Job, ServerConfig or WorkerConfig.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/status.h"
#include "common/config/config_file.h"
#include "common/config/rules.h"

namespace tandem {

template <typename Config>
absl::Status OverrideAndCheck(const Config& config, ConfigFile& file,
                              absl::Span<const std::string> overrides) {
  for (const std::string& assignment : overrides) RETURN_IF_ERROR(file.Override(assignment));
  if (const std::optional<Problem> problem = Check(config)) return file.Blame(*problem);
  return absl::OkStatus();
}

template <typename Config>
absl::StatusOr<Config> LoadConfig(const Path& path, absl::Span<const std::string> overrides = {},
                                  Paths paths = Paths::kResolve) {
  Config config;
  ConfigFile file(&config, paths);
  RETURN_IF_ERROR(file.Read(path));
  RETURN_IF_ERROR(OverrideAndCheck(config, file, overrides));
  return config;
}

// For a command that takes overrides and no job file.
inline absl::StatusOr<Job> WithOverrides(Job job, absl::Span<const std::string> overrides) {
  ConfigFile file(&job, Paths::kKeep);
  RETURN_IF_ERROR(OverrideAndCheck(job, file, overrides));
  return job;
}

}  // namespace tandem
