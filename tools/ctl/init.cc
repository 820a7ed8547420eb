// `tandem init` and `tandem issue`: a cluster's config files and credentials.

#include <algorithm>
#include <iostream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/substitute.h"
#include "common/base/status.h"
#include "common/config/address.h"
#include "tools/ctl/authority.h"
#include "tools/ctl/commands.h"

namespace tandem {
namespace {

using absl::StrCat;
using absl::Substitute;

constexpr char kWorkerFile[] = "worker.txtpb";
// Workers listen this far above the servers' port.
constexpr int kPeerPortOffset = 100;

// With brackets round an IPv6 address. It goes into paths, config files and certificates as it is.
absl::StatusOr<std::vector<std::string>> CheckHosts(std::vector<std::string> hosts) {
  std::set<std::string> seen;
  for (std::string& host : hosts) {
    absl::StripAsciiWhitespace(&host);
    if (std::ranges::count(host, ':') > 1 && !host.starts_with('[')) host = StrCat("[", host, "]");
    const bool plain = std::ranges::all_of(
        host, [](char c) { return absl::ascii_isalnum(c) || absl::StrContains(".-_:[]", c); });
    if (!plain || host.starts_with('.') || !Address::Parse(host + ":1").ok()) {
      return Invalid("--hosts has \"", host,
                     "\", which is no host's name or address; the port goes in --port");
    }
    if (!seen.insert(host).second) return Invalid("--hosts has ", host, " twice");
  }
  return hosts;
}

std::string Listening(const std::string& host, int port) {
  const bool local = Address{host}.IsLoopback();
  return Substitute("listen: \"$0:$2\"\nadvertise: [\"$1:$2\"]\n",
                    local                   ? host
                    : host.starts_with('[') ? "[::]"
                                            : "0.0.0.0",
                    host, port);
}

std::string ServerText(const std::string& host, int port, const std::string& coordinator) {
  return StrCat("# tandem-server --config server.txtpb\nname: \"", host, "\"\ncredentials: \".\"\n",
                Listening(host, port),
                coordinator.empty() ? "roles: [COORDINATOR, SHARD]\nstate_dir: \"state\"\n"
                                    : StrCat("coordinator: \"", coordinator, "\"\n"));
}

std::string WorkerText(const std::string& coordinator) {
  return StrCat("# tandem-worker --config worker.txtpb\ncoordinator: \"", coordinator,
                "\"\ncredentials: \".\"\n# Jobs may read only under this, and under any `roots`.\n"
                "data_root: \"data\"\n");
}

absl::Status WriteWorker(const Path& folder, const std::string& config) {
  RETURN_IF_ERROR(MakeDirectories(folder / "data"));
  return WriteFile(folder / kWorkerFile, config);
}

}  // namespace

absl::Status InitCluster(const Flags& flags) {
  const CredentialFlags& own = flags.credentials;
  ASSIGN_OR_RETURN(const std::vector<std::string> hosts, CheckHosts(own.hosts));
  if (own.servers > std::ssize(hosts))
    return Invalid("--servers is ", own.servers, ", and there are ", hosts.size(), " hosts");
  const Path dir = own.cluster;
  if (std::error_code ignored; Exists(dir) && !std::filesystem::is_empty(dir, ignored))
    return Invalid(dir.string(),
                   " is not empty; name another with --cluster, or add to it with `tandem issue`");
  const std::string coordinator = StrCat(hosts[0], ":", own.port);
  ASSIGN_OR_RETURN(const Authority authority, Authority::Create(dir / "authority"));
  RETURN_IF_ERROR(WriteFile(dir / "authority" / kWorkerFile, WorkerText(coordinator)));
  RETURN_IF_ERROR(authority.Issue("admin", {}, own.days, dir / "admin"));
  std::cout << "Copy each host's folder to that host, and run there:\n\n";
  for (int i = 0; i < std::ssize(hosts); ++i) {
    const std::string& host = hosts[i];
    const Path home = dir / "hosts" / host;
    if (i < own.servers) {
      RETURN_IF_ERROR(authority.Issue("server", {host}, own.days, home / "server"));
      RETURN_IF_ERROR(WriteFile(home / "server" / "server.txtpb",
                                ServerText(host, own.port, i == 0 ? "" : coordinator)));
      std::cout << "  tandem-server --config " << (home / "server" / "server.txtpb").string()
                << "\n";
    }
    RETURN_IF_ERROR(authority.Issue("worker", {}, own.days, home / "worker"));
    RETURN_IF_ERROR(WriteWorker(
        home / "worker", StrCat(WorkerText(coordinator), "name: \"", host, "\"\n",
                                own.peers ? Listening(host, own.port + kPeerPortOffset) : "")));
    std::cout << "  tandem-worker --config " << (home / "worker" / kWorkerFile).string() << "\n";
  }
  std::cout << Substitute(
      "\nThen, here:\n\n  export TANDEM_COORDINATOR=$0 TANDEM_CREDENTIALS=$1\n  tandem doctor\n\n"
      "Keep $2 to yourself: whoever has it can issue any credentials.\n",
      coordinator, std::filesystem::absolute(dir / "admin").string(), (dir / "authority").string());
  return absl::OkStatus();
}

absl::Status IssueCredentials(const Flags& flags) {
  const CredentialFlags& own = flags.credentials;
  const Path home = Path(own.cluster) / "authority";
  const Path folder = flags.dir;
  ASSIGN_OR_RETURN(const Authority authority, Authority::Open(home));
  ASSIGN_OR_RETURN(const std::vector<std::string> hosts, CheckHosts(own.hosts));
  if (own.role.empty() && !Exists(folder / kCertificateFile))
    return Invalid(folder.string(), " has no certificate to renew; give --role for a new one");
  RETURN_IF_ERROR(own.role.empty() ? authority.Renew(own.days, folder)
                                   : authority.Issue(own.role, hosts, own.days, folder));
  if (own.role == "worker" && !Exists(folder / kWorkerFile)) {
    ASSIGN_OR_RETURN(const std::string config, ReadFile(home / kWorkerFile));
    RETURN_IF_ERROR(WriteWorker(folder, config));
  }
  std::cerr << (own.role.empty() ? "Renewed the certificate"
                                 : "Wrote credentials with the role " + own.role)
            << ", for " << own.days << " days.\n";
  std::cout << folder.string() << "\n";
  return absl::OkStatus();
}

}  // namespace tandem
