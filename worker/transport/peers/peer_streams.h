// The Transport over gRPC where workers own the chunks. A worker dials those it sends to, and is
// dialed by those it hears from. It sums and forwards on the streams' threads, while its own steps
// go on.
#pragma once

#include <memory>

#include "common/net/access.h"
#include "common/net/exchange_service.h"
#include "worker/transport/transport.h"

namespace tandem {

// For the assignment's job, rank and plan. Other workers' streams come through `exchange`. After
// each Connect, the caller must receive every stream's `opened`, which come at once, before it
// sends.
std::unique_ptr<Transport> NewPeerStreams(const Assignment& assignment, ExchangeService& exchange,
                                          const Access& access);

}  // namespace tandem
