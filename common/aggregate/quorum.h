// Decides when a round may close without all its workers. A shard has one for its chunks and
// reports, and a relay for its sums. docs/stragglers.md gives the rule. It is told the time. Not
// thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "proto/plan.pb.h"

namespace tandem {

// A round is closed slot by slot. A slot is a chunk, by its index, or this one for the reports.
inline constexpr int kReportsSlot = -1;

// How often deadlines are to be looked at.
inline constexpr double kTickSeconds = 0.01;

class Quorum {
 public:
  // A quorum is the workers with that `share` of the recent examples. With 0 it is any one worker.
  explicit Quorum(double share) : share_(share) {}

  // Forgets the open round. It keeps what it has measured of those `ranks` that it knows.
  void Regroup(const Plan& plan, const std::vector<int>& ranks);
  // Moves on to that round, if it is a later one.
  void Open(int64_t round);
  int64_t round() const { return round_; }

  // That worker has the model, and so can be waited for.
  void OnPresent(int rank) { workers_[rank].present = true; }
  // A push or a report has come, for the open round or an earlier one. With `awaits_all`, its slot
  // waits for every worker.
  void OnArrival(int slot, int rank, int64_t round, int64_t samples, bool awaits_all, double now);
  void OnPass(int rank, int64_t round) { workers_[rank].passed = round; }
  bool Passes(int rank) const { return workers_[rank].passed == round_; }

  // Whether to close that slot of the open round now. If so, those who are missing are not waited
  // for again until they have been prompt.
  bool TryClose(int index, bool awaits_all, double now);

 private:
  struct Worker {
    bool IsAwaited() const { return present && !missed && tardiness < 0.5; }

    uint64_t ticket = 0;
    bool present = false;
    // Its samples: decayed up to the last round, and since.
    double weight = 0;
    double fresh = 0;
    // The last rounds that it has sent anything for, and has passed.
    int64_t arrived = -1;
    int64_t passed = -1;
    // Whether it has missed a deadline since it was last prompt, and how often it is not prompt.
    bool missed = false;
    double tardiness = 0;
  };
  struct Slot {
    // By rank, and -1 for a worker that is not in.
    std::vector<int64_t> samples;
    bool awaits_all = false;
    std::optional<double> quorum_at;
  };

  Slot& SlotOf(int index);
  bool HasQuorum(const Slot& slot) const;
  bool IsIn(const Slot& slot, int rank) const { return slot.samples[rank] >= 0 || Passes(rank); }
  // Longer rounds cost all workers accuracy, so one that brings few samples is given less time.
  double PartOfAllowance(const Worker& worker) const;
  bool IsPrompt(const Worker& worker, int64_t round, double now) const;
  double UsualSeconds() const { return usual_seconds_.value_or(seconds_to_quorum_.value_or(0)); }

  double share_;
  std::vector<int> ranks_;
  // By rank.
  std::vector<Worker> workers_;
  double largest_weight_ = 0;

  int64_t round_ = -1;
  std::map<int, Slot> slots_;
  // When a slot was last closed, and that time as of the open round's start. A generation's first
  // round starts with its first arrival instead, and is not in the mean below.
  std::optional<double> closed_at_;
  std::optional<double> opened_at_;
  bool first_round_ = true;
  // From a round's start until its last slot had a quorum: for the open round, and as a mean.
  std::optional<double> seconds_to_quorum_;
  std::optional<double> usual_seconds_;
  // By round, for the last few: when its first slot had a quorum.
  std::map<int64_t, double> quorum_times_;
};

}  // namespace tandem
