// One run of a job on real processes, under the links and the handicap that the flags give.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "proto/status.pb.h"
#include "tools/ctl/local_job.h"

namespace tandem {

struct Result {
  JobStatus job;
  // What the workers' interfaces counted, heartbeats and TCP/IP included. 0 on loopback.
  int64_t interface_bytes = 0;
  // Likewise, what went up the racks' uplinks and what came down.
  int64_t bytes_up = 0;
  int64_t bytes_down = 0;
};

// With no rate and no delay it runs on loopback. Stop signals must have been caught.
absl::StatusOr<Result> MeasureRun(const LocalJob& local, const Conditions& conditions);

}  // namespace tandem
