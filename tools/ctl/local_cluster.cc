#include "tools/ctl/local_cluster.h"

#include <sched.h>

#include <algorithm>
#include <csignal>
#include <optional>
#include <ranges>
#include <system_error>

#include "absl/strings/strip.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "google/protobuf/text_format.h"

namespace tandem {

int ThreadsEach(int workers) {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  return std::max(CPU_COUNT(&allowed) / workers, 1);
}

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(const Options& options) {
  std::unique_ptr<LocalCluster> cluster(new LocalCluster(options));
  RETURN_IF_ERROR(MakeDirectories(options.dir / "logs"));
  ASSIGN_OR_RETURN(cluster->lock_, FileLock::Acquire(options.dir / "lock", /*wait=*/false));
  for (int number = 1; number <= options.servers; ++number) {
    RETURN_IF_ERROR(cluster->LaunchServer(number));
  }
  for (int number = 1; number <= options.workers; ++number) {
    WorkerConfig config;
    config.set_name(absl::StrCat("worker-", number));
    config.set_coordinator(cluster->coordinator_);
    config.set_device(options.device);
    config.set_threads(options.threads > 0 ? options.threads : ThreadsEach(options.workers));
    config.set_data_root(std::filesystem::current_path());
    RETURN_IF_ERROR(cluster->Launch("tandem-worker", config.name(), config));
  }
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

absl::Status LocalCluster::LaunchServer(int number) {
  ServerConfig config;
  config.set_name(absl::StrCat("server-", number));
  config.set_listen(NextHost().ip + ":0");
  if (number > 1) {
    config.set_coordinator(coordinator_);
    return Launch("tandem-server", config.name(), config);
  }
  config.set_address_file("coordinator.address");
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
  return absl::OkStatus();
}

absl::Status LocalCluster::Launch(const std::string& executable, const std::string& name,
                                  const google::protobuf::Message& config) {
  const Path file = options_.dir / (name + ".txtpb");
  std::string text;
  if (!google::protobuf::TextFormat::PrintToString(config, &text)) {
    return absl::InternalError("cannot print the config of " + name);
  }
  RETURN_IF_ERROR(WriteFile(file, text));
  std::vector<std::string> command = NextHost().launcher;
  command.insert(command.end(),
                 {options_.bin.empty() ? SiblingExecutable(executable) : options_.bin / executable,
                  "--config", file});
  Daemon daemon{name, options_.dir / "logs" / (name + ".log")};
  ASSIGN_OR_RETURN(daemon.process, Child::Start(command, daemon.log));
  daemons_.push_back(std::move(daemon));
  return absl::OkStatus();
}

Child& LocalCluster::daemon(const std::string& name) {
  return *std::ranges::find(daemons_, name, &Daemon::name)->process;
}

absl::Status LocalCluster::CheckAlive() {
  for (const Daemon& daemon : daemons_) {
    const std::optional<int> status = daemon.process->Wait(0);
    if (status == 2) {
      return Invalid(daemon.name, ": ", absl::StripPrefix(LastLine(daemon.log), "error: "));
    }
    if (status.has_value()) {
      return absl::AbortedError(absl::StrCat(daemon.name, " exited with status ", *status,
                                             "; its log is ", daemon.log.string()));
    }
  }
  return absl::OkStatus();
}

}  // namespace tandem
