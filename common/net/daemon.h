// The main function that tandem-server and tandem-worker share: flags, logging and signals.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace tandem {

struct DaemonFlags {
  std::string config;
  std::vector<std::string> overrides;
};

// Returns the exit status. `serve` starts the daemon, calls ServeUntilStopped() and tears it down.
int DaemonMain(int argc, char** argv, const std::string& description,
               const std::function<absl::Status(const DaemonFlags&)>& serve);

// Waits for SIGTERM or SIGINT, and then calls `stop` several times a second, until that returns
// nothing or a second signal comes. Until then `stop` says what the daemon waits for, which is
// logged. Afterwards the process has 4 s to end by itself: nothing that is still blocked by then,
// such as a very long step, can keep it alive.
void ServeUntilStopped(absl::FunctionRef<std::optional<std::string>()> stop);

}  // namespace tandem
