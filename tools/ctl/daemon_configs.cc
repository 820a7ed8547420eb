#include "tools/ctl/daemon_configs.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/substitute.h"
#include "common/base/status.h"
#include "common/config/address.h"
#include "common/net/caller.h"

namespace tandem {
namespace {

using absl::StrCat;

// Nothing if `value` is empty.
std::string TextField(const char* name, const std::string& value) {
  return value.empty() ? "" : StrCat(name, ": \"", absl::CEscape(value), "\"\n");
}

}  // namespace

absl::StatusOr<std::vector<std::string>> CheckHosts(const char* flag,
                                                    std::vector<std::string> hosts) {
  std::set<std::string> seen;
  for (std::string& host : hosts) {
    absl::StripAsciiWhitespace(&host);
    if (std::ranges::count(host, ':') > 1 && !host.starts_with('[')) host = StrCat("[", host, "]");
    const bool plain = std::ranges::all_of(
        host, [](char c) { return absl::ascii_isalnum(c) || absl::StrContains(".-_:[]", c); });
    if (!plain || host.starts_with('.') || !Address::Parse(host + ":1").ok()) {
      return Invalid(flag, " has \"", host,
                     "\", which is no host's name or address; the port goes in --port");
    }
    if (!seen.insert(host).second) return Invalid(flag, " has ", host, " twice");
  }
  return hosts;
}

std::string ServerHolderName(const std::string& host) { return HolderNameFrom(host) + "-server"; }

std::string Listening(const std::string& host, int port) {
  if (host.empty()) return "";
  const bool local = Address{host}.IsLoopback();
  return absl::Substitute("listen: \"$0:$2\"\nadvertise: [\"$1:$2\"]\n",
                          local                   ? host
                          : host.starts_with('[') ? "[::]"
                                                  : "0.0.0.0",
                          host, port);
}

std::string ServerText(const std::string& name, const std::string& host, int port,
                       const std::string& coordinator) {
  return StrCat("# tandem-server --config server.txtpb\n", TextField("name", name),
                "credentials: \".\"\n", Listening(host, port),
                coordinator.empty() ? "roles: [COORDINATOR, SHARD]\nstate_dir: \"state\"\n"
                                    : TextField("coordinator", coordinator));
}

std::string WorkerText(const std::string& name, const std::string& coordinator) {
  return StrCat("# tandem-worker --config worker.txtpb\n", TextField("coordinator", coordinator),
                "credentials: \".\"\n# Jobs may read only under this, and under any `roots`.\n"
                "data_root: \"data\"\n",
                TextField("name", name));
}

absl::Status WriteWorker(const Path& folder, const std::string& config) {
  RETURN_IF_ERROR(MakeDirectories(folder / "data"));
  return WriteFile(folder / kWorkerFile, config);
}

}  // namespace tandem
