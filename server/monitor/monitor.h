// Watches a coordinator from the side, for its page, its metrics and TensorBoard's files.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "proto/daemon.pb.h"
#include "server/coordinator/coordinator.h"
#include "server/monitor/history.h"
#include "server/monitor/web_server.h"

namespace tandem {

class Monitor {
 public:
  // `coordinator` must outlive it.
  static absl::StatusOr<std::unique_ptr<Monitor>> Start(const ServerConfig& config,
                                                        JobCoordinator* coordinator);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

 private:
  struct Watched {
    History history;
    // In Unix seconds; 0 unless it is running.
    double running_since = 0;
    bool write_failed = false;
  };

  Monitor(const ServerConfig& config, JobCoordinator* coordinator);
  absl::Status Serve(const ServerConfig& config);
  void Sample();
  absl::StatusOr<std::string> Metrics();
  absl::StatusOr<std::string> State();

  JobCoordinator* const coordinator_;
  const Path credentials_;
  // Empty for no event files.
  const Path events_;
  const std::string event_file_;

  std::mutex mutex_;
  std::condition_variable stopped_;
  bool stopping_ = false;
  // By id: the jobs in the status that have been open since this coordinator started, or are new.
  std::map<std::string, Watched> jobs_;
  std::set<std::string> ended_before_;

  std::unique_ptr<WebServer> web_;
  std::thread sampler_;
};

}  // namespace tandem
