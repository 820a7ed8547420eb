// tandem: the command line.

#include <unistd.h>

#include <cerrno>
#include <map>
#include <string>

#include "common/base/process.h"
#include "common/net/rpc.h"
#include "tools/ctl/command_line.h"
#include "tools/ctl/commands.h"

namespace tandem {
namespace {

// The benchmarks are an executable of their own, so that a first run need not build them.
absl::Status BecomeBenchmarks(char** argv) {
  const Path executable = SiblingExecutable("tandem-bench");
  execv(executable.c_str(), argv);
  return absl::ErrnoToStatus(errno, "cannot run " + executable.string());
}

int Main(int argc, char** argv) {
  const std::map<std::string, Command> commands = {
      {"cancel", CancelJob},         {"check", CheckFile},       {"data inspect", InspectData},
      {"devices", ShowDevices},      {"doctor", ExamineCluster}, {"eval", EvaluateModel},
      {"export", ExportModel},       {"init", InitCluster},      {"issue", IssueCredentials},
      {"launch", LaunchScript},      {"logs", ShowLogs},         {"ping", PingServer},
      {"predict", PredictWithModel}, {"resume", ResumeJob},      {"run", RunJobHere},
      {"status", ShowStatus},        {"submit", SubmitJob},      {"tokenize", TokenizeFile},
      {"trace", WriteTrace},         {"serve", ServeCluster},    {"invite", InviteHolder},
      {"join", JoinCluster},         {"revoke", RevokeHolder},   {"share", ShareJob}};
  return RunCommandLine(argc, argv, [&](const std::string& name, const Flags& flags) {
    if (name.starts_with("bench ")) return BecomeBenchmarks(argv);
    InitRpc();
    return commands.at(name)(flags);
  });
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) { return tandem::Main(argc, argv); }
