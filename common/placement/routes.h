// A worker's streams under a plan: what each carries, where it ends and how it is opened.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "common/placement/plan.h"
#include "proto/data.pb.h"

namespace tandem {

enum class Channel : uint8_t {
  // Round control, chunks and snapshots. They go through the worker's relay if it has one.
  kChunks,
  // A table's rows. Those on the first never go through a relay, and those on the second always do.
  kRows,
  kHotRows,
  // Allgather and reduce-scatter between workers.
  kPieces,
};
using Channels = std::set<Channel>;

struct StreamId {
  auto operator<=>(const StreamId&) const = default;

  Channel channel;
  // An index into the plan's owners, or a worker's rank.
  int owner;
};

// The first frame of a worker's stream to an owner, but for the job's id.
inline Open OpenOfWorker(const Plan& plan, int rank, int owner, bool joining) {
  Open open;
  open.set_rank(rank);
  open.set_incarnation(plan.workers(rank).incarnation());
  open.set_owner(OwnerName(plan, owner));
  open.set_generation(plan.generation());
  open.set_joining(joining);
  return open;
}

// The first frame of a relay's own stream to an owner, likewise.
inline Open OpenOfRelay(const Plan& plan, int relay, int owner, bool rows) {
  Open open;
  open.set_rank(relay);
  open.set_incarnation(plan.relays(relay).incarnation());
  open.set_owner(plan.owners(owner).name());
  open.set_generation(plan.generation());
  open.set_rows(rows);
  open.set_from_relay(true);
  return open;
}

struct Route {
  StreamId stream;
  // The shard or the relay to dial.
  Plan::Owner server;
  Open open;
};

// The streams that a worker opens to the shards, or to its relay in their place.
inline std::vector<Route> RoutesToShards(const Plan& plan, int rank, const Channels& channels,
                                         bool joining) {
  const std::optional<int> relay = RelayOf(plan, rank);
  std::vector<Route> routes;
  for (const Channel channel : channels) {
    if (channel == Channel::kHotRows && !relay.has_value()) continue;
    for (int owner = 0; owner < plan.owners_size(); ++owner) {
      Route& route = routes.emplace_back(StreamId{channel, owner}, plan.owners(owner),
                                         OpenOfWorker(plan, rank, owner, joining));
      route.open.set_rows(channel != Channel::kChunks);
      if (!relay.has_value() || channel == Channel::kRows) continue;
      route.server = plan.relays(*relay);
      route.open.set_to_relay(true);
    }
  }
  return routes;
}

}  // namespace tandem
