#include "tools/ctl/access_commands.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/config/address.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/render.h"
#include "tools/ctl/token.h"

namespace tandem {
namespace {

// What the coordinator advertises, and then the user's own addresses for it and for its standbys.
// Loopback is of use only where there is nothing else.
std::string AddressesForToken(const std::string& advertised, const std::string& dialed) {
  std::vector<std::string> addresses;
  for (const std::string& address : SplitAddresses(advertised + "," + dialed)) {
    const absl::StatusOr<Address> parsed = Address::Parse(address);
    if (parsed.ok() && !parsed->IsLoopback() && std::ranges::count(addresses, address) == 0)
      addresses.push_back(address);
  }
  return addresses.empty() ? dialed : absl::StrJoin(addresses, ",");
}

}  // namespace

absl::StatusOr<std::string> NewToken(const Client& client, const CredentialFlags& own) {
  if (!own.address.empty()) RETURN_IF_ERROR(WithContext("--address", CheckAddresses(own.address)));
  InviteRequest request;
  request.set_role(own.role.empty() ? "worker" : own.role);
  request.set_name(own.name);
  request.set_seconds(60 * own.minutes);
  request.set_days(own.days);
  ASSIGN_OR_RETURN(Token token, client.Invite(request));
  token.set_coordinator(own.address.empty()
                            ? AddressesForToken(token.coordinator(), client.addresses())
                            : own.address);
  return TokenText(token);
}

absl::Status InviteHolder(const Flags& flags) {
  ASSIGN_OR_RETURN(const Client client, Client::Connect(flags.coordinator, flags.access));
  ASSIGN_OR_RETURN(const std::string token, NewToken(client, flags.credentials));
  std::cerr << "On the new machine, within " << flags.credentials.minutes
            << " minutes, run `tandem join` with this token:\n";
  std::cout << token << "\n";
  return absl::OkStatus();
}

absl::Status RevokeHolder(const Flags& flags) {
  ASSIGN_OR_RETURN(const Client client, Client::Connect(flags.coordinator, flags.access));
  RevokeRequest request;
  request.set_name(flags.credentials.name);
  request.set_unseen(flags.credentials.unseen);
  ASSIGN_OR_RETURN(const RevokeResponse response, client.Revoke(request));
  Rows lines = {{response.name() + " is revoked."}};
  for (const std::string& member : response.members()) lines.push_back({"Put out: " + member});
  std::cout << FormatTable(lines);
  return absl::OkStatus();
}

absl::Status ShareJob(const Flags& flags) {
  const CredentialFlags& own = flags.credentials;
  ASSIGN_OR_RETURN(const Client client, Client::Connect(flags.coordinator, flags.access));
  ShareRequest request;
  request.set_job_id(flags.job_id);
  (own.remove ? request.mutable_remove() : request.mutable_add())
      ->Assign(own.names.begin(), own.names.end());
  ASSIGN_OR_RETURN(const JobStatus job, client.Share(request));
  if (!own.names.empty() && !job.warning().empty())
    std::cerr << "warning: " << job.warning() << "\n";
  std::cout << OwnershipText(job);
  return absl::OkStatus();
}

}  // namespace tandem
