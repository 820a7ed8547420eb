// `tandem serve`: makes a cluster with TLS on first use, and runs its coordinator and a shard.

#include <csignal>
#include <iostream>
#include <system_error>

#include "common/base/process.h"
#include "common/config/address.h"
#include "common/config/load.h"
#include "common/net/authority.h"
#include "common/net/caller.h"
#include "common/net/renewal.h"
#include "common/net/user_credentials.h"
#include "tools/ctl/access_commands.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/daemon_configs.h"
#include "tools/ctl/enrolment.h"

namespace tandem {
namespace {

using absl::StrCat;

// Writes the config last, so that a home folder with one is complete.
absl::Status CreateCluster(const Path& home, const std::string& host, const CredentialFlags& own) {
  const Path server = FolderOfRole(home, "server");
  const Path user = FolderOfRole(home, "admin");
  const bool has_authority = Exists(server / kAuthorityKeyFile) && Exists(server / kAuthorityFile);
  if (!has_authority && (Exists(server / kKeyFile) || Exists(user / kKeyFile))) {
    return Invalid(home.string(),
                   " holds the credentials of another cluster; choose another home "
                   "folder with --dir or TANDEM_HOME");
  }
  RETURN_IF_ERROR(MakePrivateDirectory(server));
  RETURN_IF_ERROR(MakePrivateDirectory(user));
  ASSIGN_OR_RETURN(const Authority authority,
                   has_authority ? Authority::Open(server) : Authority::Create(server));
  RETURN_IF_ERROR(
      authority.Issue({"server", ServerHolderName(host), {host}, own.days, true}, server));
  RETURN_IF_ERROR(authority.Issue({"admin", kFirstAdmin, {}, own.days, true}, user));
  // A router that forwards the port may not do so for calls from inside.
  const std::string local = Address{host}.IsLoopback() ? "" : StrCat("127.0.0.1:", own.port, ",");
  RETURN_IF_ERROR(WriteFile(user / kCoordinatorFile, StrCat(local, host, ":", own.port)));
  return WriteFile(server / kServerFile, ServerText(ServerHolderName(host), host, own.port, ""));
}

absl::Status CheckSameAddress(const Path& file, const std::vector<std::string>& hosts, int port) {
  ASSIGN_OR_RETURN(const auto config, LoadConfig<ServerConfig>(file));
  if (!HasRole(config, ServerConfig::COORDINATOR)) {
    return Invalid(file.string(),
                   " is no coordinator's; choose another home folder with --dir or "
                   "TANDEM_HOME");
  }
  if (hosts.empty() || std::ranges::count(config.advertise(), StrCat(hosts[0], ":", port)) > 0)
    return absl::OkStatus();
  return Invalid(file.string(),
                 " has another host or port; edit it there, or leave out --host and --port");
}

absl::Status PrintFirstTokens(const Client& client, const CredentialFlags& own) {
  CredentialFlags invitation = own;
  invitation.role = "worker";
  std::string text = StrCat("\nEach line is good for one machine and ", own.minutes,
                            " minutes; `tandem invite` makes more.\n");
  for (int worker = 0; worker < own.workers; ++worker) {
    ASSIGN_OR_RETURN(const std::string token, NewToken(client, invitation));
    absl::StrAppend(&text, worker == 0 ? "\nOn each machine that is to train:\n" : "",
                    "  tandem join ", token, "\n");
  }
  invitation.role = "admin";
  invitation.name = kFirstAdmin;
  ASSIGN_OR_RETURN(const std::string token, NewToken(client, invitation));
  std::cout << text << "\nOn your own machine, if it is another, as the administrator:\n"
            << "  tandem submit JOB --upload --wait --join " << token << "\n\n"
            << std::flush;
  return absl::OkStatus();
}

}  // namespace

absl::Status ServeCluster(const Flags& flags) {
  const CredentialFlags& own = flags.credentials;
  const Path home = flags.dir.empty() ? HomeFolder() : Path(flags.dir);
  const Path file = FolderOfRole(home, "server") / kServerFile;
  ASSIGN_OR_RETURN(const std::vector<std::string> hosts, CheckHosts("--host", own.hosts));
  bool is_new = !Exists(file);
  if (is_new && hosts.empty())
    return Invalid("give --host, the name or address at which the other machines reach this one");
  RETURN_IF_ERROR(is_new ? CreateCluster(home, hosts[0], own)
                         : CheckSameAddress(file, hosts, own.port));

  CatchStopSignals();
  // The administrator's certificate must not expire for want of use.
  const Path admin = FolderOfRole(home, "admin");
  RenewIfDue(admin, SignWith(file.parent_path())).IgnoreError();
  const auto renewal = KeepRenewed(admin, SignWith(file.parent_path()));
  std::vector<std::string> command = {SiblingExecutable("tandem-server"), "--config", file};
  for (const std::string& setting : flags.overrides) command.push_back("--set=" + setting);
  ASSIGN_OR_RETURN(const std::unique_ptr<Child> server, Child::Start(command, {}));
  std::optional<int> exit_status;
  while (!(exit_status = server->Wait(0)).has_value()) {
    if (AwaitStop(0.1)) server->Signal(SIGTERM);
    if (!is_new) continue;
    ASSIGN_OR_RETURN(const Client client, Client::Connect("", {.credentials = admin}));
    if (!client.Status().ok()) continue;
    is_new = false;
    RETURN_IF_ERROR(PrintFirstTokens(client, own));
  }
  // A cluster that was never up can be made again, as with another port.
  if (std::error_code ignored; is_new) std::filesystem::remove(file, ignored);
  // The server has said what the matter is.
  return *exit_status == 0   ? absl::OkStatus()
         : *exit_status == 2 ? Invalid("")
                             : absl::AbortedError("");
}

}  // namespace tandem
