// This process's signals and resources, and child processes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace tandem {

// Turns SIGTERM and SIGINT into a request that AwaitStop() sees. Call it before any thread starts.
void CatchStopSignals();
// Waits up to `seconds`, and returns whether a stop was requested. Each request is seen once, also
// when a service manager signals a process and its parent, and the parent passes the signal on.
// One thread at a time may call it.
bool AwaitStop(double seconds);
// Has the effect of SIGTERM, from any thread.
void RequestStop();

int64_t PeakMemoryBytes();
// A worker's share of this machine's processors.
int ThreadsEach(int workers);
// As in "box-2-4711".
std::string HostAndPid();
// The executable `name` in the folder of the running one.
Path SiblingExecutable(const std::string& name);

// A child in its own process group, so that Ctrl-C reaches only its parent. It gets SIGTERM when
// the thread that started it ends, however that happens. Neither reproc nor posix_spawn can arrange
// for that signal, so this forks by itself.
class Child {
 public:
  // Searches PATH for command[0]. Output is appended to `log`, or with none goes where this
  // process's does. With a `folder`, the child runs there.
  static absl::StatusOr<std::unique_ptr<Child>> Start(const std::vector<std::string>& command,
                                                      const Path& log, const Path& folder = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  // Sends SIGTERM, and SIGKILL if it is still there after 6 s.
  ~Child();

  // Waits up to `seconds` for the exit status, which is 128 + N after signal N.
  std::optional<int> Wait(double seconds);
  void Signal(int signal) const;
  pid_t pid() const { return pid_; }

 private:
  explicit Child(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  std::optional<int> exit_status_;
};

// Runs a command to its end and returns its output. An error quotes the output's last line.
absl::StatusOr<std::string> RunCommand(const std::vector<std::string>& command,
                                       double timeout_seconds, const Path& folder = {});

// The last line of a log that is not empty.
std::string LastLine(const Path& log);

}  // namespace tandem
