#include "server/coordinator/roster.h"

#include <algorithm>

#include "common/base/status.h"

namespace tandem {

std::string Describe(const MemberStatus& member) {
  return absl::StrCat(member.role() == MemberStatus::WORKER ? "worker " : "shard ", member.name());
}

absl::StatusOr<bool> Roster::Hear(const MemberReport& report, double now) {
  const MemberStatus& member = report.member();
  if (member.name().empty() || !MemberStatus::Role_IsValid(member.role()) ||
      (member.role() == MemberStatus::SHARD && member.addresses().empty())) {
    return Invalid("a member needs a name and a role, and a shard needs an address");
  }
  const std::pair key(member.role(), member.name());
  if (const auto old = entries_.find(key);
      old != entries_.end() && old->second.incarnation != report.incarnation()) {
    if (!old->second.Overdue(now)) {
      return absl::AlreadyExistsError(
          absl::StrCat("there is already a ", Describe(member), "; give this one another name"));
    }
    Remove(old, "was restarted");
  }

  const auto found = entries_.try_emplace(key).first;
  Entry& entry = found->second;
  if (report.sequence() < entry.sequence) return false;
  entry = {member, report.incarnation(), report.sequence(), now, !report.tasks().empty()};
  if (report.leaving()) Remove(found, "was stopped");
  return !report.leaving();
}

void Roster::Expire(double now) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (now - entry->second.heard > timeout_seconds_) {
      Remove(entry, absl::StrCat("has been silent for ", timeout_seconds_, " s"));
    }
  }
}

void Roster::Forgive(double seconds, double now) {
  for (auto& [key, entry] : entries_) entry.heard = std::min(entry.heard + seconds, now);
}

void Roster::Remove(Entries::iterator entry, const std::string& reason) {
  on_loss_(entries_.extract(entry).mapped().member, reason);
}

}  // namespace tandem
