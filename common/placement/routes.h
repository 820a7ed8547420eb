// A worker's streams under one plan. It has one for each owner on each route that the plan calls
// for, and numbers them route by route.
#pragma once

#include <cstdint>
#include <optional>

#include "common/placement/plan.h"
#include "proto/data.pb.h"

namespace tandem {

// Chunks go through the worker's relay if it has one, rows never do, and hot rows always do.
enum class Route : uint8_t { kChunks, kRows, kHotRows };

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

class Routes {
 public:
  Routes(const Plan& plan, int rank)
      : owners_(plan.owners_size()),
        has_table_(plan.layout().has_table()),
        relay_(RelayOf(plan, rank)) {}

  int streams() const { return owners_ * (!has_table_ ? 1 : relay_.has_value() ? 3 : 2); }
  int StreamOf(Route route, int owner) const { return static_cast<int>(route) * owners_ + owner; }
  Route RouteOf(int stream) const { return static_cast<Route>(stream / owners_); }
  int OwnerOf(int stream) const { return stream % owners_; }
  const std::optional<int>& relay() const { return relay_; }
  bool IsRelayed(int stream) const { return relay_.has_value() && RouteOf(stream) != Route::kRows; }

  // The server at the stream's other end.
  const Plan::Owner& EndOf(const Plan& plan, int stream) const {
    return IsRelayed(stream) ? plan.relays(*relay_) : plan.owners(OwnerOf(stream));
  }
  Open OpenOf(const Plan& plan, int rank, int stream, bool joining) const {
    Open open = OpenOfWorker(plan, rank, OwnerOf(stream), joining);
    open.set_rows(RouteOf(stream) != Route::kChunks);
    open.set_to_relay(IsRelayed(stream));
    return open;
  }

 private:
  int owners_;
  bool has_table_;
  std::optional<int> relay_;
};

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

}  // namespace tandem
