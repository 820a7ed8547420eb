// A whole job in one thread: real Trainers and SyncServers, joined by links that delay and repeat
// frames as a seed decides. The seed drives the clock too, and so any density or period that the
// job leaves open. The "model" is a function that the test supplies.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <vector>

#include "common/aggregate/sync_server.h"
#include "tests/sim/queue_transport.h"
#include "worker/train/trainer.h"

namespace tandem {

class Simulation {
 public:
  // The gradient of one weight, at a worker's own step counted from 0.
  using Gradient = std::function<float(int rank, int64_t step, int64_t index, float weight)>;

  // Steps are plain SGD at the job's learning rate. Worker r is offered speeds[r] turns for each of
  // a link's, or one.
  Simulation(Job job, int64_t parameters, int owners, const Gradient& gradient, uint64_t seed,
             std::vector<int> speeds = {});

  // Until all workers are done, or something fails.
  absl::Status Run();

  const RoundClient& worker(int rank) { return workers_[rank].trainer->rounds(); }
  // Hands that worker a frame from the first owner, and lets it act once.
  absl::Status Inject(int rank, const OwnerFrame& frame);
  std::vector<float> FirstValues() const;
  std::vector<float> GlobalWeights(int rank);
  std::vector<float> GlobalWeightsAtOwners() const;

 private:
  struct Worker {
    std::unique_ptr<TrainStep> step;
    std::unique_ptr<QueueTransport> transport;
    std::unique_ptr<Trainer> trainer;
  };

  absl::Status Deliver(int rank, int owner);
  void Post(int owner, const SyncServer::OutgoingFrames& outgoing);

  Job job_;
  Plan plan_;
  int64_t parameters_;
  double now_ = 0;
  std::mt19937_64 random_;
  std::vector<int> speeds_;
  std::unique_ptr<Device> device_;
  std::vector<Worker> workers_;
  std::vector<std::unique_ptr<SyncServer>> owners_;
  // By rank and owner.
  std::map<std::pair<int, int>, std::deque<WorkerFrame>> up_;
  std::map<std::pair<int, int>, std::deque<OwnerFrame>> down_;
};

}  // namespace tandem
