// What the coordinator has heard from its members, and when. It does no I/O. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"
#include "server/coordinator/cluster/term.h"

namespace tandem {

using MemberKey = std::pair<MemberStatus::Role, std::string>;

// As in "worker box-2".
std::string Describe(const MemberKey& member);

class MemberRegistry {
 public:
  // What has become of one process, from the least doubt about its life to the least about its end.
  enum class Fate : uint8_t {
    kAlive,
    // Members report at least twice a second. One that is overdue gets no new job, and a newcomer
    // may take its name.
    kOverdue,
    // For the member timeout, and for six times that.
    kSilent,
    kLongSilent,
    kStopped,
    kRestarted,
  };

  struct Entry {
    MemberStatus member;
    uint64_t incarnation = 0;
    uint64_t sequence = 0;
    double heard = 0;
    // Whether its last report listed a job, and whether it was its last.
    bool busy = false;
    bool stopped = false;
    // Only an earlier coordinator has heard it.
    bool presumed = false;
    // Since when it has not been overdue.
    double steady_since = 0;
    // Since when it has been waiting for its jobs to let it go.
    std::optional<double> stopping_since;
  };

  explicit MemberRegistry(const Term* term) : term_(term) {}

  // Returns false for a report that was overtaken by a later one. While another process is using
  // the name, the error is AlreadyExists.
  absl::StatusOr<bool> Hear(const MemberReport& report);
  // Gives a member of an earlier coordinator's the usual time to report.
  void Presume(const MemberKey& member, uint64_t incarnation);
  // Takes `seconds` in which the coordinator itself stood still off every member's silence.
  void Forgive(double seconds);
  void ForgetTheLongSilent();
  // Takes that process to have made its last report. Returns false if it had, or is not known.
  bool MarkStopped(const MemberKey& member, uint64_t incarnation);

  // False for a moment after Forgive, when a dead member looks alive.
  bool IsSettled() const;
  Fate FateOf(const MemberKey& member, uint64_t incarnation) const;
  // Whether it has been heard for the member timeout with no gap, so that its peers have had time
  // to reach it.
  bool IsSteady(const MemberKey& member) const;
  // For how long that process has been stopping, if it is.
  std::optional<double> SecondsStopping(const MemberKey& member, uint64_t incarnation) const;
  // Those that have been heard, and whose fate is no worse than that, in order of role and name.
  std::vector<const Entry*> Members(Fate worst = Fate::kAlive) const;

 private:
  Fate FateOf(const Entry& entry) const;

  const Term* term_;
  double forgiven_at_ = 0;
  std::map<MemberKey, Entry> entries_;
};

}  // namespace tandem
