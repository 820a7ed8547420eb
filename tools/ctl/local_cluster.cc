#include "tools/ctl/local_cluster.h"

#include <algorithm>
#include <csignal>
#include <iostream>
#include <optional>
#include <ranges>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/placement/topology.h"
#include "google/protobuf/text_format.h"

namespace tandem {

Path NewRunFolder(std::string name) {
  name = name.substr(0, 64);
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; }, '-');
  const std::string stem = absl::StrCat(
      "tandem-runs/", name, absl::FormatTime("-%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone()));
  return Exists(stem) ? absl::StrCat(stem, "-", getpid()) : stem;
}

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(const Options& options) {
  std::unique_ptr<LocalCluster> cluster(new LocalCluster(options));
  for (const char* folder : {"logs", "state", "tensorboard"})
    RETURN_IF_ERROR(MakePrivateDirectory(options.dir / folder));
  ASSIGN_OR_RETURN(cluster->lock_, FileLock::Acquire(options.dir / "lock", /*wait=*/false));
  if (options.tls) {
    ASSIGN_OR_RETURN(cluster->credentials_,
                     RunCredentials::Create(options.dir / "state" / "credentials"));
  }
  for (int number = 1; number <= options.servers; ++number) {
    RETURN_IF_ERROR(cluster->LaunchServer(number));
  }
  for (int number = 1; number <= options.relays; ++number)
    RETURN_IF_ERROR(cluster->LaunchRelay(number));
  for (int number = 1; number <= options.workers; ++number)
    RETURN_IF_ERROR(cluster->LaunchWorker(number));
  return cluster;
}

LocalCluster::~LocalCluster() {
  // Workers go first, while there is a coordinator to take their leave of.
  for (const Daemon& daemon : daemons_ | std::views::drop(1)) daemon.process->Signal(SIGTERM);
  while (!daemons_.empty()) daemons_.pop_back();
}

Host LocalCluster::NextHost() const {
  return options_.hosts.empty() ? Host() : options_.hosts[daemons_.size()];
}

Path LocalCluster::CredentialsFor(const std::string& role) const {
  return credentials_ != nullptr ? credentials_->ForRole(role) : Path();
}

template <typename Config>
void LocalCluster::Secure(Config& config, const std::string& role) const {
  if (credentials_ == nullptr) return;
  config.set_credentials(CredentialsFor(role));
  config.add_roots(std::filesystem::current_path());
  for (const std::string& root : options_.roots) config.add_roots(root);
}

// Only a benchmark's hosts are beyond loopback, in namespaces of their own.
template <typename Config>
void LocalCluster::Expose(Config& config) const {
  config.set_listen(NextHost().ip + ":0");
  if (!options_.hosts.empty()) config.set_insecure(true);
}

absl::Status LocalCluster::LaunchServer(int number) {
  ServerConfig config;
  config.set_name(absl::StrCat("server-", number));
  Expose(config);
  Secure(config, "server");
  if (number > 1) {
    config.set_coordinator(coordinator_);
    return Launch("tandem-server", config.name(), config);
  }
  if (options_.lone_coordinator) config.add_roles(ServerConfig::COORDINATOR);
  config.set_address_file("coordinator.address");
  if (options_.hosts.empty()) config.set_http("127.0.0.1:0");
  config.set_tensorboard_dir("tensorboard");
  const Path address_file = options_.dir / config.address_file();
  std::error_code ignored;
  std::filesystem::remove(address_file, ignored);
  RETURN_IF_ERROR(Launch("tandem-server", config.name(), config));
  for (const double deadline = Now() + 60; !Exists(address_file); daemons_[0].process->Wait(0.01)) {
    RETURN_IF_ERROR(CheckAlive());
    if (Now() > deadline)
      return absl::DeadlineExceededError("the coordinator did not start in 60 s");
  }
  ASSIGN_OR_RETURN(coordinator_, ReadFile(address_file));
  if (credentials_ != nullptr) credentials_->Publish(coordinator_);
  // Should it die, it comes back where its members look for it.
  config.set_listen(coordinator_);
  return WriteConfig(config.name(), config);
}

absl::Status LocalCluster::LaunchRelay(int number) {
  ServerConfig config;
  config.set_name(absl::StrCat("relay-", number));
  Expose(config);
  Secure(config, "server");
  config.set_coordinator(coordinator_);
  config.add_roles(ServerConfig::RELAY);
  config.set_site(absl::StrCat("site-", number));
  return Launch("tandem-server", config.name(), config);
}

absl::Status LocalCluster::LaunchWorker(int number) {
  WorkerConfig config;
  if (options_.relays > 0)
    config.set_site(absl::StrCat("site-", (number - 1) % options_.relays + 1));
  config.set_name(absl::StrCat("worker-", number));
  config.set_coordinator(coordinator_);
  config.set_device(options_.device);
  config.set_threads(options_.threads > 0 ? options_.threads : ThreadsEach(options_.workers));
  config.set_data_root(std::filesystem::current_path());
  Secure(config, "worker");
  const Host host = NextHost();
  if (options_.workers_listen) Expose(config);
  for (int level = 0; level < options_.levels; ++level) {
    config.add_links((host.links.empty() ? host.ip : host.links[level]) + ":0");
    // With no links of its own, each level gets a port, and the switches are only names.
    if (host.links.empty())
      config.add_switches(absl::StrCat(
          level, "-", CubeSwitch(options_.workers, options_.levels, level, number - 1)));
  }
  return Launch("tandem-worker", config.name(), config);
}

absl::Status LocalCluster::WriteConfig(const std::string& name,
                                       const google::protobuf::Message& config) const {
  std::string text;
  if (!google::protobuf::TextFormat::PrintToString(config, &text)) {
    return absl::InternalError("cannot print the config of " + name);
  }
  return WriteFile(options_.dir / (name + ".txtpb"), text, kPrivateFile);
}

absl::Status LocalCluster::Launch(const std::string& executable, const std::string& name,
                                  const google::protobuf::Message& config) {
  RETURN_IF_ERROR(WriteConfig(name, config));
  Daemon daemon{name, options_.dir / "logs" / (name + ".log"), NextHost().launcher};
  // A crowd of workers would keep the servers and the command line waiting for a processor.
  if (executable == "tandem-worker" && options_.workers > 4 * ThreadsEach(1))
    daemon.command.insert(daemon.command.end(), {"nice", "-n", "19"});
  daemon.command.insert(daemon.command.end(), {options_.bin.empty() ? SiblingExecutable(executable)
                                                                    : options_.bin / executable,
                                               "--config", options_.dir / (name + ".txtpb")});
  ASSIGN_OR_RETURN(daemon.process, Child::Start(daemon.command, daemon.log));
  daemon.started = Now();
  daemons_.push_back(std::move(daemon));
  return absl::OkStatus();
}

Child& LocalCluster::daemon(const std::string& name) {
  return *std::ranges::find(daemons_, name, &Daemon::name)->process;
}

absl::Status LocalCluster::Exit(const Daemon& daemon) {
  const std::optional<int> status = daemon.process->Wait(0);
  if (!status.has_value()) return absl::OkStatus();
  if (*status == 2)
    return Invalid(daemon.name, ": ", absl::StripPrefix(LastLine(daemon.log), "error: "));
  return absl::AbortedError(absl::StrCat(daemon.name, " exited with status ", *status,
                                         "; its log is ", daemon.log.string()));
}

absl::Status LocalCluster::CheckAlive() {
  for (const Daemon& daemon : daemons_) RETURN_IF_ERROR(Exit(daemon));
  return absl::OkStatus();
}

absl::Status LocalCluster::Revive() {
  constexpr double kEarlySeconds = 2;
  constexpr int kMostEarlyDeaths = 5;
  for (Daemon& daemon : daemons_) {
    absl::Status exit = Exit(daemon);
    if (exit.ok()) continue;
    daemon.early_deaths = Now() - daemon.started < kEarlySeconds ? daemon.early_deaths + 1 : 0;
    if (absl::IsInvalidArgument(exit) || daemon.early_deaths > kMostEarlyDeaths) return exit;
    std::cerr << absl::StrCat("warning: ", exit.message(), "; starting it again\n");
    ASSIGN_OR_RETURN(daemon.process, Child::Start(daemon.command, daemon.log));
    daemon.started = Now();
  }
  return absl::OkStatus();
}

}  // namespace tandem
