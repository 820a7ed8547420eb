// A cluster's status in Prometheus's text format.
#pragma once

#include <map>
#include <string>

#include "proto/status.pb.h"

namespace tandem {

struct CheckpointAge {
  // Since a running job's newest checkpoint, or its start if that is later; and as it should be.
  double seconds;
  double interval;
};

// `ages` are by job id. `expiry` is of the coordinator's own certificate, or 0.
std::string MetricsPage(const ClusterStatus& cluster,
                        const std::map<std::string, CheckpointAge>& ages, double expiry);

}  // namespace tandem
