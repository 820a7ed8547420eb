// Decides when a job's next checkpoint is due, and collects the members' shares of its manifest.
// One is open at a time. It does no I/O. Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "proto/control.pb.h"
#include "server/coordinator/term.h"

namespace tandem {

class Checkpointer {
 public:
  // `rounds` are those that the job starts with.
  Checkpointer(CheckpointConfig config, Term* term, int64_t rounds);

  const CheckpointOrder& order() const { return order_; }
  bool open() const { return order_.number() != 0; }
  // Whether Request() has yet to end in a checkpoint, or in a failure to store one.
  bool requested() const { return requested_; }

  // Asks for one at the next round, or with `at_once` for one of a job whose rounds are over.
  void Request(bool at_once = false);
  // Opens one if one is due. Returns whether the order has changed.
  bool Review(const Plan& plan);
  // The members have changed, so the open one is ordered anew.
  void Abandon() { order_.Clear(); }

  // Returns the shares together, once, when the last is in.
  std::optional<Manifest> Add(uint64_t ticket, const Manifest& share);
  // Closes the open one, with the rounds in it if it was stored.
  void Close(std::optional<int64_t> rounds);

 private:
  double IntervalEnd() const;

  CheckpointConfig config_;
  Term* term_;
  CheckpointOrder order_;
  bool requested_ = false;
  bool at_once_ = false;
  int64_t last_rounds_;
  double due_at_;
  // After a failure, none is due by rounds before this.
  double rest_until_ = 0;
  std::set<uint64_t> missing_;
  Manifest manifest_;
};

}  // namespace tandem
