#include "common/net/daemon.h"

#include <unistd.h>

#include <cstdio>
#include <thread>

#include "CLI/CLI.hpp"
#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/status.h"
#include "common/base/version.h"
#include "common/net/log.h"
#include "common/net/rpc.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace tandem {

int DaemonMain(int argc, char** argv, const std::string& description,
               const std::function<absl::Status(const DaemonFlags&)>& serve) {
  DaemonFlags flags;
  CLI::App app(description);
  app.set_version_flag("--version", kVersion);
  app.add_option("--config", flags.config, "The config file")->required()->type_name("FILE");
  app.add_option("--set", flags.overrides, "Replace a field of the file")
      ->type_name("PATH=VALUE")
      ->allow_extra_args(false);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  CatchStopSignals();
  InitRpc();
  spdlog::set_default_logger(spdlog::stderr_color_mt("tandem"));
  SetLogFormat(TEXT);
  const absl::Status status = serve(flags);
  if (!status.ok()) LogLastError(status.message());
  return ExitStatus(status);
}

void ServeUntilStopped(absl::FunctionRef<std::optional<std::string>()> stop) {
  while (!AwaitStop(3600)) {
  }
  spdlog::info("stopping");
  double logged_at = Now();
  while (const std::optional<std::string> awaited = stop()) {
    if (!awaited->empty() && Now() - logged_at >= 1) {
      spdlog::info("waiting for {}; a second signal stops at once", *awaited);
      logged_at = Now();
    }
    if (AwaitStop(0.02)) {
      spdlog::warn("stopping at once; steps since the last checkpoint may be lost");
      break;
    }
  }
  std::thread([] {
    std::this_thread::sleep_for(Seconds(4));
    _exit(0);
  }).detach();
}

}  // namespace tandem
