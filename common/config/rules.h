// What makes a config valid, beyond the ranges that its schema states.
#pragma once

#include <optional>

#include "common/config/schema.h"
#include "proto/daemon.pb.h"
#include "proto/job.pb.h"

namespace tandem {

// Each returns the first problem, those of CheckFields included.
std::optional<Problem> Check(const Job& job);
std::optional<Problem> Check(const ServerConfig& config);
std::optional<Problem> Check(const WorkerConfig& config);
std::optional<Problem> Check(const GuestConfig& config);

// With the defaults of ServerConfig.roles applied.
bool HasRole(const ServerConfig& config, ServerConfig::Role role);

}  // namespace tandem
