#include "server/coordinator/cluster/member_registry.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/base/status.h"
#include "common/base/version.h"

namespace tandem {
namespace {

constexpr double kOverdueSeconds = 1.1;

}  // namespace

std::string Describe(const MemberKey& member) {
  return absl::StrCat(absl::AsciiStrToLower(MemberStatus::Role_Name(member.first)), " ",
                      member.second);
}

absl::StatusOr<bool> MemberRegistry::Hear(const MemberReport& report) {
  const MemberStatus& member = report.member();
  if (member.name().empty() || !MemberStatus::Role_IsValid(member.role()) ||
      (member.role() != MemberStatus::WORKER && member.addresses().empty())) {
    return Invalid("a member needs a name and a role, and a server needs an address");
  }
  const MemberKey key(member.role(), member.name());
  if (member.protocol() != kProtocol) {
    return Invalid("its release, ", member.version(), ", speaks protocol ", member.protocol(),
                   ", and the coordinator's, ", kVersion, ", speaks ", kProtocol,
                   "; give all members the same release");
  }
  std::optional<double> stopping_since;
  if (report.stopping())
    stopping_since = term_->now - SecondsStopping(key, report.incarnation()).value_or(0);
  double steady_since = term_->now;
  if (const auto old = entries_.find(key); old != entries_.end()) {
    const Entry& entry = old->second;
    if (!entry.presumed && FateOf(entry) == Fate::kAlive) steady_since = entry.steady_since;
    if (entry.incarnation == report.incarnation()) {
      if (report.sequence() < entry.sequence) return false;
    } else if (!entry.presumed && FateOf(entry) == Fate::kAlive) {
      return absl::AlreadyExistsError(
          absl::StrCat("there is already a ", Describe(key),
                       "; unless that is this one, started twice, give this one another name"));
    }
  }
  entries_[key] = {member,
                   report.incarnation(),
                   report.sequence(),
                   term_->now,
                   !report.tasks().empty(),
                   report.leaving(),
                   /*presumed=*/false,
                   steady_since,
                   stopping_since};
  return true;
}

void MemberRegistry::Presume(const MemberKey& member, uint64_t incarnation) {
  entries_.try_emplace(member,
                       Entry{.incarnation = incarnation, .heard = term_->now, .presumed = true});
}

bool MemberRegistry::IsSettled() const { return term_->now - forgiven_at_ > kOverdueSeconds; }

bool MemberRegistry::IsSteady(const MemberKey& member) const {
  const auto found = entries_.find(member);
  return found != entries_.end() && term_->now - found->second.steady_since > term_->member_timeout;
}

std::optional<double> MemberRegistry::SecondsStopping(const MemberKey& member,
                                                      uint64_t incarnation) const {
  const auto found = entries_.find(member);
  if (found == entries_.end() || found->second.incarnation != incarnation) return std::nullopt;
  const std::optional<double>& since = found->second.stopping_since;
  return since.has_value() ? std::optional(term_->now - *since) : std::nullopt;
}

void MemberRegistry::Forgive(double seconds) {
  forgiven_at_ = term_->now;
  for (auto& [key, entry] : entries_) entry.heard = std::min(entry.heard + seconds, term_->now);
}

void MemberRegistry::ForgetTheLongSilent() {
  std::erase_if(entries_, [this](const auto& item) {
    return term_->now - item.second.heard > 6 * term_->member_timeout;
  });
}

bool MemberRegistry::MarkStopped(const MemberKey& member, uint64_t incarnation) {
  const auto found = entries_.find(member);
  return found != entries_.end() && found->second.incarnation == incarnation &&
         !std::exchange(found->second.stopped, true);
}

MemberRegistry::Fate MemberRegistry::FateOf(const Entry& entry) const {
  const double silence = term_->now - entry.heard;
  if (entry.stopped) return Fate::kStopped;
  if (silence > term_->member_timeout) return Fate::kSilent;
  return silence > kOverdueSeconds ? Fate::kOverdue : Fate::kAlive;
}

MemberRegistry::Fate MemberRegistry::FateOf(const MemberKey& member, uint64_t incarnation) const {
  const auto found = entries_.find(member);
  if (found == entries_.end()) return Fate::kLongSilent;
  return found->second.incarnation == incarnation ? FateOf(found->second) : Fate::kRestarted;
}

std::vector<const MemberRegistry::Entry*> MemberRegistry::Members(Fate worst) const {
  std::vector<const Entry*> members;
  for (const auto& [key, entry] : entries_) {
    if (!entry.presumed && FateOf(entry) <= worst) members.push_back(&entry);
  }
  return members;
}

}  // namespace tandem
