// `tandem join`: from a token to a running daemon, or to a user's credentials.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iostream>

#include "common/base/process.h"
#include "common/config/address.h"
#include "common/config/load.h"
#include "common/net/authority.h"
#include "common/net/user_credentials.h"
#include "google/protobuf/text_format.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/daemon_configs.h"
#include "tools/ctl/enrolment.h"
#include "tools/ctl/token.h"

namespace tandem {
namespace {

// Gives the file the fields that `text` has. Its user's other settings stay.
template <typename Config>
absl::Status UpdateConfig(const Path& file, const std::string& text) {
  if (!Exists(file)) return WriteFile(file, text);
  Config config;
  Config fresh;
  RETURN_IF_ERROR(ConfigFile(&config, Paths::kKeep).Read(file));
  if (!google::protobuf::TextFormat::ParseFromString(text, &fresh))
    return absl::InternalError("cannot parse the new config");
  const std::string before = config.SerializeAsString();
  if (fresh.has_name()) config.set_name(fresh.name());
  if (fresh.has_coordinator()) config.set_coordinator(fresh.coordinator());
  if (fresh.has_use_proxy()) config.set_use_proxy(true);
  if (fresh.has_listen() && std::ranges::count(config.advertise(), fresh.advertise(0)) == 0) {
    config.set_listen(fresh.listen());
    *config.mutable_advertise() = fresh.advertise();
  }
  if (config.SerializeAsString() == before) return absl::OkStatus();
  std::string merged;
  if (!google::protobuf::TextFormat::PrintToString(config, &merged))
    return absl::InternalError("cannot print the config");
  return WriteFile(file, merged);
}

absl::Status EnrolDaemon(Token token, const Path& file, const Flags& flags) {
  const CredentialFlags& own = flags.credentials;
  const bool is_server = token.role() == "server";
  ASSIGN_OR_RETURN(const std::vector<std::string> hosts, CheckHosts("--host", own.hosts));
  if (is_server && hosts.empty() && !Exists(file))
    return Invalid(
        "that token is for a server; give --host, the address at which workers reach it");
  const std::string proxy = flags.access.use_proxy ? "use_proxy: true\n" : "";
  // The coordinator passes streams on only to a shard that calls it from its own machine.
  if (is_server && !hosts.empty() && Address{hosts[0]}.IsLoopback()) {
    ASSIGN_OR_RETURN(const Address first, Address::Parse(SplitAddresses(token.coordinator())[0]));
    if (!first.IsLoopback())
      token.set_coordinator(absl::StrCat(hosts[0], ":", first.port, ",", token.coordinator()));
  }
  const std::string host = hosts.empty() ? "" : hosts[0];
  const auto update = is_server ? UpdateConfig<ServerConfig> : UpdateConfig<WorkerConfig>;
  const std::string listening = Listening(host, own.port + (is_server ? 0 : kPeerPortOffset));
  RETURN_IF_ERROR(
      Enrol(token, file.parent_path(), flags.access.use_proxy, [&](const std::string& name) {
        if (is_server) return update(file, ServerText(name, host, own.port, token.coordinator()));
        RETURN_IF_ERROR(MakeDirectories(file.parent_path() / "data"));
        return update(file, WorkerText(name, token.coordinator()) + listening);
      }));
  // These flags count also when the line is repeated, as after a port that was taken.
  return update(file, listening + proxy);
}

absl::Status Become(const std::vector<std::string>& command) {
  std::vector<char*> argv;
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  execv(argv[0], argv.data());
  return absl::ErrnoToStatus(errno, "cannot run " + command[0]);
}

}  // namespace

absl::Status JoinCluster(const Flags& flags) {
  ASSIGN_OR_RETURN(const Token token, ParseToken(flags.credentials.token));
  const Path home = flags.dir.empty() ? HomeFolder() : Path(flags.dir);
  if (!Authority::IsDaemon(token.role())) {
    ASSIGN_OR_RETURN(const Path folder, EnrolUser(token, home, flags.access.use_proxy));
    std::cerr << (flags.dir.empty() ? "Commands and programs here now use this cluster.\n"
                                    : absl::StrCat("Commands take it with --credentials ",
                                                   folder.string(), "\n"));
    return absl::OkStatus();
  }
  const Path file =
      FolderOfRole(home, token.role()) / (token.role() == "server" ? kServerFile : kWorkerFile);
  RETURN_IF_ERROR(EnrolDaemon(token, file, flags));
  const std::string daemon = "tandem-" + token.role();
  std::cerr << absl::StrCat("This machine's daemon is ", daemon, " --config ", file.string(), "\n");
  if (!flags.credentials.start) return absl::OkStatus();
  std::vector<std::string> command = {SiblingExecutable(daemon), "--config", file};
  for (const std::string& setting : flags.overrides) command.push_back("--set=" + setting);
  return Become(command);
}

}  // namespace tandem
