// The main function that tandem-server and tandem-worker share: flags, logging and signals.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace tandem {

struct DaemonFlags {
  std::string config;
  std::vector<std::string> overrides;
};

// Returns the exit status. `serve` starts the daemon, calls ServeUntilStopped() and tears it down.
int DaemonMain(int argc, char** argv, const std::string& description,
               const std::function<absl::Status(const DaemonFlags&)>& serve);

// Returns at SIGTERM or SIGINT. The process then has 4 s to end by itself: nothing that is still
// blocked by then, such as a very long step, can keep it alive.
void ServeUntilStopped();

}  // namespace tandem
