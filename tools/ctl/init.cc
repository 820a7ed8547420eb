// `tandem init` and `tandem issue`: a cluster's config files and credentials.

#include <iostream>

#include "absl/strings/substitute.h"
#include "common/base/status.h"
#include "common/net/authority.h"
#include "common/net/caller.h"
#include "tools/ctl/access_commands.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/daemon_configs.h"

namespace tandem {

using absl::StrCat;
using absl::Substitute;

absl::Status InitCluster(const Flags& flags) {
  const CredentialFlags& own = flags.credentials;
  ASSIGN_OR_RETURN(const std::vector<std::string> hosts, CheckHosts("--hosts", own.hosts));
  if (own.servers > std::ssize(hosts))
    return Invalid("--servers is ", own.servers, ", and there are ", hosts.size(), " hosts");
  const Path dir = own.cluster;
  if (std::error_code ignored; Exists(dir) && !std::filesystem::is_empty(dir, ignored))
    return Invalid(dir.string(),
                   " is not empty; name another with --cluster, or add to it with `tandem issue`");
  const std::string coordinator = StrCat(hosts[0], ":", own.port);
  ASSIGN_OR_RETURN(const Authority authority, Authority::Create(dir / "authority"));
  RETURN_IF_ERROR(WriteFile(dir / "authority" / kWorkerFile, WorkerText("", coordinator)));
  RETURN_IF_ERROR(authority.Issue({"admin", kFirstAdmin, {}, own.days, true}, dir / "admin"));
  std::cout << "Copy each host's folder to that host, and run there:\n\n";
  for (int i = 0; i < std::ssize(hosts); ++i) {
    const std::string& host = hosts[i];
    const Path home = dir / "hosts" / host;
    if (i < own.servers) {
      RETURN_IF_ERROR(authority.Issue({"server", ServerHolderName(host), {host}, own.days, true},
                                      home / "server"));
      RETURN_IF_ERROR(WriteFile(home / "server" / kServerFile,
                                ServerText(host, host, own.port, i == 0 ? "" : coordinator)));
      std::cout << "  tandem-server --config " << (home / "server" / kServerFile).string() << "\n";
    }
    RETURN_IF_ERROR(
        authority.Issue({"worker", HolderNameFrom(host), {}, own.days, true}, home / "worker"));
    RETURN_IF_ERROR(WriteWorker(
        home / "worker", StrCat(WorkerText(host, coordinator),
                                own.peers ? Listening(host, own.port + kPeerPortOffset) : "")));
    std::cout << "  tandem-worker --config " << (home / "worker" / kWorkerFile).string() << "\n";
  }
  ASSIGN_OR_RETURN(const std::string key, ReadFile(dir / "authority" / kAuthorityKeyFile));
  RETURN_IF_ERROR(
      WriteFile(dir / "hosts" / hosts[0] / "server" / kAuthorityKeyFile, key, kPrivateFile));
  std::cout << Substitute(
      "\nThen, here:\n\n  export TANDEM_COORDINATOR=$0 TANDEM_CREDENTIALS=$1\n  tandem doctor\n\n"
      "Whoever has $2, or the coordinator's folder, can issue any credentials.\n",
      coordinator, std::filesystem::absolute(dir / "admin").string(), (dir / "authority").string());
  return absl::OkStatus();
}

absl::Status IssueCredentials(const Flags& flags) {
  const CredentialFlags& own = flags.credentials;
  // `tandem serve` keeps the authority with its server's credentials.
  const bool served = Exists(Path(own.cluster) / "server" / kAuthorityKeyFile);
  const Path home = Path(own.cluster) / (served ? "server" : "authority");
  const Path folder = flags.dir;
  ASSIGN_OR_RETURN(const Authority authority, Authority::Open(home));
  ASSIGN_OR_RETURN(const std::vector<std::string> hosts, CheckHosts("--hosts", own.hosts));
  if (own.role.empty() && !Exists(folder / kCertificateFile))
    return Invalid(folder.string(), " has no certificate to renew; give --role for a new one");
  RETURN_IF_ERROR(own.role.empty()
                      ? authority.Renew(own.days, folder)
                      : authority.Issue({own.role, own.name, hosts, own.days, own.renews}, folder));
  if (own.role == "worker" && !served && !Exists(folder / kWorkerFile)) {
    ASSIGN_OR_RETURN(const std::string config, ReadFile(home / kWorkerFile));
    RETURN_IF_ERROR(WriteWorker(folder, config));
  }
  ASSIGN_OR_RETURN(const OpenSsl<X509> certificate, ReadCertificate(folder / kCertificateFile));
  std::cerr << (own.role.empty() ? "Renewed the certificate"
                                 : "Wrote credentials with the role " + own.role)
            << ", in the name of " << Caller::Of(certificate.get()).name << ", for " << own.days
            << " days.\n";
  std::cout << folder.string() << "\n";
  return absl::OkStatus();
}

}  // namespace tandem
