// One worker process for each GPU of a machine, from one config file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/net/daemon.h"
#include "proto/daemon.pb.h"

namespace tandem {

struct GpuWorker {
  std::string name;
  // Its CUDA_VISIBLE_DEVICES.
  std::string device;
  // What turns the machine's config into its own, as for --set.
  std::vector<std::string> overrides;
};

// `visible` lists the GPUs that this process may use. Without it, any number may be a GPU's.
absl::StatusOr<std::vector<GpuWorker>> PlanGpuWorkers(
    const WorkerConfig& config, const std::optional<std::vector<std::string>>& visible);

// Runs them until a stop is requested, or none can start. One that exits is started again.
absl::Status RunGpuWorkers(const WorkerConfig& config, const DaemonFlags& flags);

}  // namespace tandem
