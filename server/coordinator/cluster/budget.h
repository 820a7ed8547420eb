// What a job takes of its shards' memory, against their `memory_mb`.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "proto/job.pb.h"
#include "server/coordinator/cluster/wiring.h"

namespace tandem {

// The parameters that the model has whatever its data. The rest are known once workers have built
// it.
int64_t LeastParameters(const ModelConfig& model);

// On each of that many shards.
int64_t ShardBytes(const Job& job, int64_t parameters, int shards);

// Those with the most room come first.
void SortByRoom(Entries& shards, const std::map<std::string, int64_t>& reserved);

// `reserved` is what other jobs have, by shard. A job that would not fit even alone is
// InvalidArgument, and one that must wait for others is ResourceExhausted.
absl::Status CheckRoom(const Job& job, int64_t parameters, const Entries& shards,
                       const std::map<std::string, int64_t>& reserved);

}  // namespace tandem
