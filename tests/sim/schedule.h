// One job on a whole simulated cluster: the production Scheduler, Trainers, SyncServers, tables,
// relays and Peers, in one thread and on a made-up clock. The seed decides the job, the order of
// events, and the faults: kills, SIGTERMs, freezes, partitions, broken streams, repeated frames,
// NaNs and a full disk.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"

namespace tandem {

enum class Cluster : uint8_t {
  kShards,
  kPeers,
  // Shards whose rounds close at a quorum, and workers with slow processors or links. One seed in
  // 50 has 32 workers, and one in 1000 has 256.
  kStragglers,
  // A model with a table, on several shards.
  kTables,
};

// An error is a broken promise or a job that did not end, and tells the schedule's story.
absl::StatusOr<JobLog> RunSchedule(uint64_t seed, Cluster cluster);

}  // namespace tandem
