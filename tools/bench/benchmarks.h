// The `tandem bench` commands. Each measures things side by side and prints their ratios.
#pragma once

#include "absl/status/status.h"
#include "tools/ctl/flags.h"

namespace tandem {

// A job behind shaped links, the same job on loopback, and its steps on lone workers.
absl::Status BenchTrain(const Flags& flags);
// Settings of one job beside BSP and a lone worker, over several seeds.
absl::Status BenchQuality(const Flags& flags);
// A job through random faults, beside the same job undisturbed.
absl::Status BenchChaos(const Flags& flags);
// The examples that a job's healthy workers need for its target, with a troubled one and without.
absl::Status BenchStragglers(const Flags& flags);
// A job's speed and its shards' memory, before and while a worker joins.
absl::Status BenchJoin(const Flags& flags);
// The daemons' memory, threads and open files over many jobs.
absl::Status BenchSoak(const Flags& flags);
// A job in racks behind shaped uplinks, with relays and without.
absl::Status BenchRelays(const Flags& flags);
// A shard's rounds with synthetic senders, beside the same frames through bare gRPC streams.
absl::Status BenchShard(const Flags& flags);
// Shards' memory and rates as their table grows.
absl::Status BenchTable(const Flags& flags);
// Writes made-up click logs for those two.
absl::Status WriteClicks(const Flags& flags);
// The plans in which workers own the chunks, beside TCP alone and any peer; and one host's part in
// that.
absl::Status BenchCollective(const Flags& flags);
absl::Status RunCollectiveMember(const Flags& flags);
// Runs a command on each of several hosts, with torchrun's variables and a cluster on further
// hosts.
absl::Status RunOnHosts(const Flags& flags);
// Each codec on a real gradient.
absl::Status BenchCodec(const Flags& flags);
// A lone worker's step, and that step's matrix products alone.
absl::Status BenchStep(const Flags& flags);
// A dry run of a step: the bytes that its ops move, its memory, and its products' alignment.
absl::Status BenchTraffic(const Flags& flags);
// The conformance table on a device: agreement with the reference, gradients and time.
absl::Status BenchOps(const Flags& flags);

}  // namespace tandem
