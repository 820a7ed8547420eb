// The protocol core of a whole job in one thread: real SyncClients and SyncServers, joined by links
// that delay and repeat frames as a seed decides. It decides any open density too. The "model" is a
// function that the test supplies.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <vector>

#include "common/aggregate/sync_server.h"
#include "worker/sync/dense/sync_client.h"

namespace tandem {

class Simulation {
 public:
  // The gradient of one weight, at a worker's own step counted from 0.
  using Gradient = std::function<float(int rank, int64_t step, int64_t index, float weight)>;

  // Steps are plain SGD at the job's learning rate. Worker r is offered speeds[r] turns for each of
  // a link's, or one.
  Simulation(Job job, int64_t parameters, int owners, Gradient gradient, uint64_t seed,
             std::vector<int> speeds = {});

  // Until all workers are done, or something fails.
  absl::Status Run();

  SyncClient& worker(int rank) { return *workers_[rank].sync_client; }
  std::vector<float> FirstValues() const;
  std::vector<float> GlobalWeights(int rank);
  std::vector<float> GlobalWeightsAtOwners() const;

 private:
  struct Worker {
    ModelBuffers model;
    std::unique_ptr<SyncClient> sync_client;
  };

  absl::Status Act(int rank);
  absl::Status Deliver(int rank, int owner);

  Job job_;
  Plan plan_;
  int64_t parameters_;
  Gradient gradient_;
  std::mt19937_64 random_;
  std::vector<int> speeds_;
  std::unique_ptr<Device> device_;
  Arena arena_;
  std::vector<Worker> workers_;
  std::vector<std::unique_ptr<SyncServer>> owners_;
  // By rank and owner.
  std::map<std::pair<int, int>, std::deque<WorkerFrame>> up_;
  std::map<std::pair<int, int>, std::deque<OwnerFrame>> down_;
};

}  // namespace tandem
