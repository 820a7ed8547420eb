// `tandem doctor` and `tandem ping`: whether a cluster's members can reach each other.

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/base/version.h"
#include "tools/ctl/client.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

using absl::StrCat;

constexpr double kRenewDays = 14;

std::string Rate(double bytes_per_second) {
  return bytes_per_second > 0 ? absl::StrFormat("%.0f Mbit/s", 8e-6 * bytes_per_second) : "-";
}

class ClusterCheck {
 public:
  ClusterCheck(const Client& client, const ClusterStatus& cluster) {
    for (const MemberStatus& member : cluster.members()) {
      const std::string who =
          StrCat(absl::AsciiStrToLower(MemberStatus::Role_Name(member.role())), " ", member.name());
      AddMember(who, member, cluster.version());
      if (member.role() != MemberStatus::SHARD) AddLinks(who, client.Probe(member));
    }
    for (const MemberStatus::Role role : {MemberStatus::SHARD, MemberStatus::WORKER}) {
      if (std::ranges::count(cluster.members(), role, &MemberStatus::role) == 0)
        notes_.push_back(
            StrCat("No ", role == MemberStatus::SHARD ? "shard" : "worker", " is up."));
    }
  }

  absl::Status Report() const {
    for (const Rows& rows : {members_, links_})
      std::cout << (rows.size() > 1 ? FormatTable(rows) + "\n" : "");
    for (const std::string& note : notes_) std::cout << FormatTable({{"Note: " + note}});
    for (const std::string& problem : problems_)
      std::cout << FormatTable({{"Problem: " + problem}});
    if (!problems_.empty()) return absl::AbortedError(StrCat(problems_.size(), " problem(s)"));
    std::cout << "Every member reaches all that it must.\n";
    return absl::OkStatus();
  }

 private:
  void AddMember(const std::string& who, const MemberStatus& member, const std::string& version) {
    const double days = (member.certificate_expiry() - UnixNow()) / 86400;
    const bool certified = member.certificate_expiry() > 0;
    members_.push_back({who, member.version().empty() ? "0.1" : member.version(),
                        StrCat(member.protocol()),
                        certified ? absl::StrFormat("%.0f days", days) : "none",
                        member.device().empty() ? "-" : member.device()});
    if (member.version() != version)
      notes_.push_back(who + " is not of the coordinator's release.");
    if (certified && days < kRenewDays)
      (days < 0 ? problems_ : notes_)
          .push_back(who + " needs its certificate renewed; see `tandem issue`.");
  }

  void AddLinks(const std::string& who, const absl::StatusOr<ProbeResult>& result) {
    if (!result.ok()) {
      problems_.push_back(StrCat(who, " cannot be examined: ", result.status().message()));
      return;
    }
    for (const LinkReport& link : result->links()) {
      if (!link.error().empty()) {
        problems_.push_back(StrCat(who, " cannot reach ", link.peer(), " at ", link.error()));
        continue;
      }
      links_.push_back({who, link.peer(), link.address(),
                        absl::StrFormat("%.1f ms", 1e3 * link.round_trip_seconds()),
                        Rate(link.bytes_per_second_out()), Rate(link.bytes_per_second_in())});
    }
  }

  Rows members_ = {{"MEMBER", "RELEASE", "PROTOCOL", "CERTIFICATE", "DEVICE"}};
  Rows links_ = {{"FROM", "TO", "AT", "ROUND TRIP", "OUT", "IN"}};
  std::vector<std::string> notes_;
  std::vector<std::string> problems_;
};

}  // namespace

absl::Status ExamineCluster(const Flags& flags) {
  ASSIGN_OR_RETURN(const Client client, Client::Connect(flags.coordinator, flags.access));
  ASSIGN_OR_RETURN(const ClusterStatus cluster, client.Status());
  std::cout << "The coordinator is of release "
            << (cluster.version().empty() ? "0.1" : cluster.version()) << ", and "
            << (client.access().credentials.empty() ? "has no TLS" : "has TLS") << ".\n\n"
            << std::flush;
  return ClusterCheck(client, cluster).Report();
}

absl::Status PingServer(const Flags& flags) {
  ASSIGN_OR_RETURN(const Client client, Client::Connect(flags.coordinator, flags.access));
  return client.Ping();
}

}  // namespace tandem
