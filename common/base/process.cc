#include "common/base/process.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cmath>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/base/clock.h"
#include "common/base/status.h"

namespace tandem {
namespace {

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

// Between fork and exec only async-signal-safe calls are allowed.
[[noreturn]] void BecomeChild(char* const* arguments, int log, const char* folder, pid_t parent) {
  const sigset_t signals = StopSignals();
  sigprocmask(SIG_UNBLOCK, &signals, nullptr);
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (log >= 0) {
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
  }
  if (getppid() == parent && (*folder == '\0' || chdir(folder) == 0)) {
    execvp(arguments[0], arguments);
  }
  for (const char* text : std::initializer_list<const char*>{"cannot run ", arguments[0], "\n"}) {
    if (write(STDERR_FILENO, text, std::strlen(text)) < 0) break;
  }
  _exit(127);
}

}  // namespace

void CatchStopSignals() {
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

bool AwaitStop(double seconds) {
  // Within these many seconds of a request, a signal from the same sender or from another one is
  // a copy of it.
  constexpr double kSameSender = 0.1;
  constexpr double kOtherSender = 1;
  static double requested_at = -kOtherSender;
  static pid_t requester = 0;

  const sigset_t signals = StopSignals();
  const timespec timeout{static_cast<time_t>(seconds),
                         static_cast<int64_t>(std::fmod(seconds, 1) * 1e9)};
  siginfo_t signal{};
  if (sigtimedwait(&signals, &signal, &timeout) <= 0 ||
      Now() - requested_at < (signal.si_pid == requester ? kSameSender : kOtherSender))
    return false;
  requested_at = Now();
  requester = signal.si_pid;
  return true;
}

void RequestStop() { kill(getpid(), SIGTERM); }

// getrusage would also count the peak of the process that started this one.
int64_t PeakMemoryBytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

int ThreadsEach(int workers) {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  return std::max(CPU_COUNT(&allowed) / workers, 1);
}

std::string HostAndPid() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return absl::StrCat(host.data(), "-", getpid());
}

Path SiblingExecutable(const std::string& name) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / name;
}

absl::StatusOr<std::unique_ptr<Child>> Child::Start(const std::vector<std::string>& command,
                                                    const Path& log, const Path& folder) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  const int output =
      log.empty() ? -1 : open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (output < 0 && !log.empty()) return absl::ErrnoToStatus(errno, "cannot write " + log.string());
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0) BecomeChild(arguments.data(), output, folder.c_str(), parent);
  const int error = errno;
  if (output >= 0) close(output);
  if (pid < 0) return absl::ErrnoToStatus(error, "cannot start " + command[0]);
  return std::unique_ptr<Child>(new Child(pid));
}

Child::~Child() {
  Signal(SIGTERM);
  if (Wait(6).has_value()) return;
  Signal(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::optional<int> Child::Wait(double seconds) {
  const double deadline = Now() + seconds;
  while (!exit_status_.has_value()) {
    if (int status = 0; waitpid(pid_, &status, WNOHANG) == pid_) {
      exit_status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (Now() >= deadline) {
      break;
    } else {
      std::this_thread::sleep_for(Seconds(0.01));
    }
  }
  return exit_status_;
}

void Child::Signal(int signal) const {
  if (!exit_status_.has_value()) kill(pid_, signal);
}

absl::StatusOr<std::string> RunCommand(const std::vector<std::string>& command,
                                       double timeout_seconds, const Path& folder) {
  ASSIGN_OR_RETURN(const auto scratch, TemporaryDirectory::Create());
  const Path log = scratch->path() / "output";
  ASSIGN_OR_RETURN(const auto child, Child::Start(command, log, folder));
  const std::optional<int> status = child->Wait(timeout_seconds);
  if (status == 0) return ReadFile(log);
  return absl::UnavailableError(
      absl::StrCat("`", absl::StrJoin(command, " "), "` ",
                   status.has_value() ? "failed: " : "timed out: ", LastLine(log)));
}

std::string LastLine(const Path& log) {
  std::string text = ReadFile(log).value_or("");
  absl::StripTrailingAsciiWhitespace(&text);
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace tandem
