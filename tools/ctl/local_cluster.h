// Real server and worker processes on this machine, started from config files like any others.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/base/process.h"
#include "proto/daemon.pb.h"
#include "tools/ctl/run_credentials.h"

namespace tandem {

// Where a process runs: the command that puts it there, if any, and the address that it has there.
struct Host {
  std::vector<std::string> launcher;
  std::string ip = "127.0.0.1";
  // Its addresses on the levels of a BCube, if it has such links.
  std::vector<std::string> links;
};

class LocalCluster {
 public:
  struct Options {
    // Gets the daemons' config files, logs/ and state/.
    Path dir;
    int servers = 2;
    int workers = 1;
    // One for each site. The workers are dealt to the sites in turn.
    int relays = 0;
    // The first server is then no shard.
    bool lone_coordinator = false;
    // Whether workers take streams from each other, and on how many levels of a BCube.
    bool workers_listen = false;
    int levels = 0;
    WorkerConfig::DeviceChoice device = WorkerConfig::AUTO;
    // For each worker; 0 shares out the processors.
    int threads = 0;
    // For the servers, the relays and then the workers. If empty, all run here, on loopback.
    std::vector<Host> hosts;
    // The daemons get throwaway credentials, and jobs reach only the current folder and `roots`.
    // Benchmarks that measure plain connections go without.
    bool tls = false;
    std::vector<std::string> roots;
    // The folder of the executables. If empty, that of the running one.
    Path bin;
  };

  // Returns once the coordinator, the first server, is listening.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(const Options& options);
  LocalCluster(const LocalCluster&) = delete;
  LocalCluster& operator=(const LocalCluster&) = delete;
  ~LocalCluster();

  const std::string& coordinator() const { return coordinator_; }
  // For commands and guests; empty without `tls`.
  Path credentials() const { return CredentialsFor("guest"); }
  // Servers are named server-1, server-2 and so on, and relays and workers likewise.
  Child& daemon(const std::string& name);
  // An error, with the end of its log, if a daemon has exited.
  absl::Status CheckAlive();
  // Starts any such daemon again, unless it refused its input or keeps dying as soon as it starts.
  absl::Status Revive();

 private:
  struct Daemon {
    std::string name;
    Path log;
    std::vector<std::string> command;
    std::unique_ptr<Child> process;
    double started = 0;
    int early_deaths = 0;
  };

  explicit LocalCluster(Options options) : options_(std::move(options)) {}
  Host NextHost() const;
  Path CredentialsFor(const std::string& role) const;
  template <typename Config>
  void Secure(Config& config, const std::string& role) const;
  template <typename Config>
  void Expose(Config& config) const;
  absl::Status Launch(const std::string& executable, const std::string& name,
                      const google::protobuf::Message& config);
  absl::Status WriteConfig(const std::string& name, const google::protobuf::Message& config) const;
  absl::Status LaunchServer(int number);
  absl::Status LaunchRelay(int number);
  absl::Status LaunchWorker(int number);
  static absl::Status Exit(const Daemon& daemon);

  Options options_;
  std::unique_ptr<FileLock> lock_;
  std::unique_ptr<RunCredentials> credentials_;
  std::string coordinator_;
  std::vector<Daemon> daemons_;
};

// A path under ./tandem-runs that nothing has yet.
Path NewRunFolder(std::string name);

}  // namespace tandem
