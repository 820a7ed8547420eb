// The Transport over gRPC: one stream to each shard for the whole job. The worker dials, so it can
// be behind NAT.
#pragma once

#include <memory>

#include "proto/control.pb.h"
#include "worker/client/transport.h"

namespace tandem {

// Connects in the background, so a shard that cannot be reached shows as an error from Receive.
// `assignment` has the plan.
std::unique_ptr<Transport> ConnectToShards(const Assignment& assignment, bool use_proxy);

}  // namespace tandem
