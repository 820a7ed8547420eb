// The members that the coordinator takes to be alive. It does no I/O and is told the time. Not
// thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"

namespace tandem {

// As in "worker box-2".
std::string Describe(const MemberStatus& member);

class Roster {
 public:
  struct Entry {
    MemberStatus member;
    uint64_t incarnation = 0;
    uint64_t sequence = 0;
    double heard = 0;
    // Whether its last report listed a job.
    bool busy = false;

    // Members report at least twice a second. One that is overdue is probably dead, so it gets no
    // new job, and a newcomer may take its name.
    bool Overdue(double now) const { return now - heard > 1.5; }
  };
  // In order of role and name.
  using Entries = std::map<std::pair<MemberStatus::Role, std::string>, Entry>;
  // Called with a member that is gone and the reason, as in "stopped".
  using OnLoss = std::function<void(const MemberStatus&, const std::string&)>;

  Roster(double timeout_seconds, OnLoss on_loss)
      : timeout_seconds_(timeout_seconds), on_loss_(std::move(on_loss)) {}

  // Returns false for a report that was overtaken by a later one, or whose sender is leaving. While
  // another process is using the name, the error is AlreadyExists.
  absl::StatusOr<bool> Hear(const MemberReport& report, double now);
  // Gives up the members that have been silent for too long.
  void Expire(double now);
  // Takes `seconds` in which the coordinator itself stood still off every member's silence.
  void Forgive(double seconds, double now);

  const Entries& entries() const { return entries_; }

 private:
  void Remove(Entries::iterator entry, const std::string& reason);

  double timeout_seconds_;
  OnLoss on_loss_;
  Entries entries_;
};

}  // namespace tandem
