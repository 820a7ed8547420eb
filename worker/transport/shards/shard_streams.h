// The Transport over gRPC: streams to the shards and the relay. The worker dials, so it can be
// behind NAT.
#pragma once

#include <memory>
#include <string>

#include "common/net/access.h"
#include "worker/transport/transport.h"

namespace tandem {

// It connects in the background, so a shard that cannot be reached shows among its outages.
std::unique_ptr<Transport> NewShardStreams(std::string job_id, int rank, const Access& access);

}  // namespace tandem
