// One job on a whole simulated cluster: the production Scheduler, Trainers, SyncServers, tables,
// relays and Peers, in one thread and on a made-up clock. The seed decides the job, the order of
// events, and the faults: kills, SIGTERMs, freezes, partitions, broken streams, repeated frames,
// NaNs and a full disk.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"

namespace tandem {

// Returns the log of the job, which has succeeded. An error ends with that log.
absl::StatusOr<JobLog> RunSchedule(uint64_t seed, bool workers_own);

}  // namespace tandem
