// Under a quorum: an owner's replies and decisions of the rounds that some worker has yet to merge,
// and how far each worker has come. It sends each worker those rounds in order, and only a window
// ahead of that worker. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>

#include "common/aggregate/frame_handler.h"

namespace tandem {

// Whether that worker's push, or its report, for that round is counted there.
bool Counts(const Reply& reply, int rank, int64_t round);
bool Counts(const RoundDecision& decision, int rank, int64_t round);

class ReplyLog {
 public:
  using OutgoingFrames = FrameHandler::OutgoingFrames;

  // The log holds this many bytes, or if more, as many as the owner's part of the model has. It
  // always has room for three rounds.
  static constexpr int64_t kLeastCapacity = 64 << 20;

  explicit ReplyLog(int64_t least_capacity = kLeastCapacity) : least_capacity_(least_capacity) {}

  // Follows a later plan, as the owner with that index. All streams have ended.
  void Regroup(const Plan& plan, int owner);
  void OnConnect(const Open& open, OutgoingFrames& out);
  void OnDisconnect(int rank) {
    if (workers_.contains(rank)) workers_[rank].sent_through.reset();
  }
  // That worker has merged that many rounds. A round that it cannot have reached is
  // InvalidArgument. With `subscribes`, its stream gets the log from there on.
  absl::Status OnPosition(int rank, int64_t round, bool subscribes, OutgoingFrames& out);

  // Takes the outcome of a Quorum's slot: this owner's, or while it is not ready, an earlier one's.
  void Add(int slot, int64_t number, OwnerFrame frame, OutgoingFrames& out);

  // An owner with new slots is ready once every worker has passed on what it has of them. Until
  // then it does not know which round is open.
  bool ready() const { return ready_; }
  // The latest round that any worker has reached.
  int64_t open_round() const { return open_round_; }
  // As for the functions above, in any round of the log.
  bool Counts(int slot, int rank, int64_t round) const;

  // Absent for a worker that has not said, as a joiner has not.
  std::optional<int64_t> PositionOf(int rank) const { return workers_.at(rank).position; }
  bool KnowsAllPositions() const;
  // Whether that worker needs a round that the log no longer has.
  bool FellBehind(int rank) const { return ready_ && PositionOf(rank).value_or(oldest_) < oldest_; }
  // Whether rounds must wait for a worker that has stood still while half the log has filled, as a
  // program does in a long validation. Only one that moves, but too slowly, falls behind.
  bool IsHeldUp() const;
  int64_t bytes() const { return bytes_; }

 private:
  struct Worker {
    uint64_t ticket = 0;
    std::optional<int64_t> position;
    // The bytes that had been added in all when its position last rose.
    int64_t moved_at = 0;
    // Whether it has nothing more to pass on in this generation.
    bool heard = false;
    // While its stream is subscribed: it gets all frames up to this round.
    std::optional<int64_t> sent_through;
  };
  struct Round {
    // By slot.
    std::map<int, OwnerFrame> frames;
    int64_t bytes = 0;
  };
  struct Slot {
    uint64_t since;
    // Absent for the reports, which are in every round.
    std::optional<int> fragment;
    bool operator==(const Slot&) const = default;
  };

  bool IsWhole(int64_t round) const;
  void BecomeReady(OutgoingFrames& out);
  void SendAhead(int rank, Worker& worker, OutgoingFrames& out) const;
  void Trim();

  int64_t least_capacity_;
  int64_t capacity_ = 0;
  int fragments_ = 1;
  std::map<int, Slot> slots_;
  // By rank.
  std::map<int, Worker> workers_;
  std::map<int64_t, Round> rounds_;
  bool ready_ = false;
  // The log has every round from this one up to the open one.
  int64_t oldest_ = 0;
  int64_t open_round_ = 0;
  int64_t bytes_ = 0;
  int64_t bytes_added_ = 0;
};

}  // namespace tandem
