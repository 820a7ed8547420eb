// Runs a job's real Trainers and its one SyncServer in one thread, with no sockets.
#pragma once

#include <vector>

#include "kernels/device.h"
#include "proto/job.pb.h"
#include "proto/status.pb.h"

namespace tandem {

struct Trained {
  std::vector<float> model;
  WorkerStatus status;
};

// One worker for each device, taking turns.
Trained Train(const Job& job, const std::vector<Device*>& devices);

}  // namespace tandem
