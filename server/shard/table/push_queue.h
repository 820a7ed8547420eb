// The pushes that a shard has yet to apply, and the order in which it does. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "proto/plan.pb.h"
#include "server/rows/tick_queue.h"

namespace tandem {

class PushQueue {
 public:
  // By peer.
  using Pushes = TickQueue::Pushes;

  virtual ~PushQueue() = default;

  // Whether it has had that push already, in this generation. Add takes only one that is no repeat.
  virtual bool IsRepeat(int peer, const RowPush& push) const = 0;
  virtual absl::Status Add(int peer, RowPush push) = 0;
  // Notes that the worker has no further part in the ticks before that one. Passed returns the
  // highest such tick.
  virtual void Pass(int rank, int64_t ticks) = 0;
  virtual int64_t Passed(int rank) const = 0;

  // The next pushes that make one update of the rows together, which then count as applied.
  virtual std::optional<Pushes> TakeNext() = 0;
  // All of that peer's part in the ticks before this one is applied.
  virtual int64_t Applied(int peer) const = 0;
  // Peers with the same clock always have the same Applied().
  virtual int ClockOf(int peer) const = 0;
  // Whether a step that was taken at that version of the model, or an earlier one, is not all
  // applied.
  virtual bool HasStepUpTo(int64_t version) const = 0;
  // Whether so many of that peer's pushes wait that its stream is not to be read.
  virtual bool IsAhead(int peer) const = 0;
};

// A tick holds up to one step of each worker, and is applied once all have passed it and the
// relays' sums for it are in.
std::unique_ptr<PushQueue> NewLockstepQueue(const Plan& plan);

// Each worker counts ticks of its own, and each push is applied by itself, as it comes.
std::unique_ptr<PushQueue> NewArrivalQueue(const Plan& plan);

}  // namespace tandem
