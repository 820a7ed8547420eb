// What the commands that train on this machine share: `run` and the benchmarks.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "proto/daemon.pb.h"
#include "proto/job.pb.h"
#include "tools/ctl/flags.h"
#include "tools/ctl/local_cluster.h"
#include "worker/data/dataset.h"

namespace tandem {

class RemoteInputs;

struct LocalJob {
  // Reads the job and its data, so that bad input is found, and a data set fetched, before any
  // process starts.
  static absl::StatusOr<LocalJob> Load(const Flags& flags);

  // Gives the cluster the workers that the job needs, after a change in that.
  void FitWorkers();

  // With absolute paths, and waiting for all of the cluster's servers.
  Job job;
  // Keeps its files from S3 in the cache, where the workers find them.
  std::shared_ptr<RemoteInputs> remote;
  JobData data;
  // All but the folder.
  LocalCluster::Options cluster;
};

WorkerConfig::DeviceChoice DeviceOf(const Flags& flags);

}  // namespace tandem
