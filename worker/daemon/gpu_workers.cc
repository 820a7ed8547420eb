#include "worker/daemon/gpu_workers.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/status.h"
#include "common/config/address.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

using Names = std::vector<std::string>;

constexpr double kRestartSeconds = 3;
// After a worker has refused its config or its GPU.
constexpr double kRetrySeconds = 30;

absl::StatusOr<std::optional<Names>> VisibleGpus(const WorkerConfig& config) {
  if (const char* given = std::getenv("CUDA_VISIBLE_DEVICES")) {
    Names names = absl::StrSplit(given, ',', absl::SkipWhitespace());
    // To CUDA, -1 hides what follows.
    names.erase(std::ranges::find(names, "-1"), names.end());
    return names;
  }
  if (config.gpus() != "all") return std::nullopt;
  const absl::StatusOr<std::string> listed =
      RunCommand({"nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"}, 60);
  if (!listed.ok())
    return Invalid("gpus is \"all\", but they cannot be listed: ", listed.status().message());
  // Its warnings come among them.
  return Names(absl::StrSplit(*listed, '\n',
                              [](std::string_view line) { return line.starts_with("GPU-"); }));
}

absl::StatusOr<std::vector<int>> NumbersOf(const std::string& gpus,
                                           const std::optional<Names>& visible) {
  std::vector<int> numbers;
  if (gpus == "all") {
    numbers.resize(visible.value_or(Names()).size());
    std::iota(numbers.begin(), numbers.end(), 0);
    if (numbers.empty()) return Invalid("gpus is \"all\", but none is visible");
    return numbers;
  }
  for (const std::string_view word : absl::StrSplit(gpus, ',')) {
    int number = 0;
    if (!absl::SimpleAtoi(word, &number) || number < 0 || number > 63 ||
        std::ranges::count(numbers, number) > 0)
      return Invalid("gpus must be \"all\", or different numbers from 0 to 63, as in \"0,2\"");
    if (visible.has_value() && number >= std::ssize(*visible))
      return Invalid("gpus names GPU ", number, ", but CUDA_VISIBLE_DEVICES shows ",
                     visible->size(), ", which count from 0");
    numbers.push_back(number);
  }
  return numbers;
}

absl::StatusOr<std::string> PortMoved(const std::string& text, int by) {
  ASSIGN_OR_RETURN(Address address, Address::Parse(text, /*for_listening=*/true));
  if (address.port != 0) address.port += by;
  return absl::StrCat("\"", address.ToString(), "\"");
}

struct Copy {
  std::string name;
  std::vector<std::string> command;
  // Null while it waits to be started.
  std::unique_ptr<Child> process;
  double start_at = 0;
  // Whether its last start was refused, and no other has followed.
  bool refused = false;
};

absl::Status Tend(Copy& copy) {
  if (copy.process == nullptr) {
    if (Now() < copy.start_at) return absl::OkStatus();
    ASSIGN_OR_RETURN(copy.process, Child::Start(copy.command, /*log=*/{}));
    copy.refused = false;
  }
  const std::optional<int> status = copy.process->Wait(0);
  if (!status.has_value()) return absl::OkStatus();
  copy.process.reset();
  copy.refused = *status == 2;
  const double pause = copy.refused ? kRetrySeconds : kRestartSeconds;
  copy.start_at = Now() + pause;
  spdlog::warn("worker {} exited with status {}, and is due again in {} s", copy.name, *status,
               pause);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<GpuWorker>> PlanGpuWorkers(const WorkerConfig& config,
                                                      const std::optional<Names>& visible) {
  if (config.device() == WorkerConfig::CPU) return Invalid("gpus is set, but the device is CPU");
  if (!config.links().empty())
    return Invalid("gpus cannot go with links: a BCube has one worker on each host");
  ASSIGN_OR_RETURN(const std::vector<int> numbers, NumbersOf(config.gpus(), visible));
  std::vector<GpuWorker> workers;
  for (const int number : numbers) {
    const auto place = static_cast<int>(workers.size());
    GpuWorker& worker = workers.emplace_back();
    worker.name =
        absl::StrCat(config.name().empty() ? HostAndPid() : config.name(), "-gpu", number);
    worker.device = visible.has_value() ? (*visible)[number] : absl::StrCat(number);
    worker.overrides = {"gpus=\"\"", "device=CUDA",
                        absl::StrCat("name=\"", absl::CEscape(worker.name), "\"")};
    if (config.threads() == 0)
      worker.overrides.push_back(
          absl::StrCat("threads=", ThreadsEach(static_cast<int>(numbers.size()))));
    if (!config.has_listen()) continue;
    ASSIGN_OR_RETURN(const std::string listen, PortMoved(config.listen(), place));
    Names advertise;
    for (const std::string& address : config.advertise()) {
      ASSIGN_OR_RETURN(advertise.emplace_back(), PortMoved(address, place));
    }
    worker.overrides.insert(
        worker.overrides.end(),
        {"listen=" + listen, absl::StrCat("advertise=[", absl::StrJoin(advertise, ","), "]")});
  }
  return workers;
}

absl::Status RunGpuWorkers(const WorkerConfig& config, const DaemonFlags& flags) {
  ASSIGN_OR_RETURN(const std::optional<Names> visible, VisibleGpus(config));
  ASSIGN_OR_RETURN(const std::vector<GpuWorker> workers, PlanGpuWorkers(config, visible));
  // Numbers then mean what they do to nvidia-smi.
  if (!visible.has_value()) setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", /*replace=*/0);
  std::vector<Copy> copies;
  copies.reserve(workers.size());
  for (const GpuWorker& worker : workers) {
    Names command = {"env", "CUDA_VISIBLE_DEVICES=" + worker.device,
                     SiblingExecutable("tandem-worker"), "--config", flags.config};
    for (const Names* overrides : {&flags.overrides, &worker.overrides}) {
      for (const std::string& assignment : *overrides)
        command.insert(command.end(), {"--set", assignment});
    }
    copies.push_back({worker.name, std::move(command)});
  }
  // All stop together, and take as long as their jobs need. A second signal reaches them when their
  // Child objects end.
  const absl::Cleanup stop = [&] {
    for (const Copy& copy : copies) {
      if (copy.process != nullptr) copy.process->Signal(SIGTERM);
    }
    const auto runs = [](const Copy& copy) {
      return copy.process != nullptr && !copy.process->Wait(0).has_value();
    };
    while (std::ranges::any_of(copies, runs) && !AwaitStop(0.05)) {
    }
  };
  while (!AwaitStop(0.2)) {
    for (Copy& copy : copies) RETURN_IF_ERROR(Tend(copy));
    if (std::ranges::all_of(copies, &Copy::refused))
      return Invalid("no GPU's worker can start; the lines above say why");
  }
  return absl::OkStatus();
}

}  // namespace tandem
