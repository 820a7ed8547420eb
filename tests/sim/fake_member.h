// Stand-ins for the daemons' threads and sockets, around the production Participant and Owner.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/sync/owner.h"
#include "common/sync/participant.h"
#include "proto/control.pb.h"

namespace tandem {

inline constexpr int kFakeParameters = 2 * 4096 + 50;

// One stream. Either end may break it, and the other finds out when it next looks.
struct Wire {
  std::string worker;
  std::string shard;
  Open open;
  std::deque<WorkerFrame> up;
  std::deque<OwnerFrame> down;
  bool broken = false;
  // When a frame last could have crossed it.
  double moved = 0;
};

// What a member's task sees of the rest of the cluster.
struct Surroundings {
  double now = 0;
  Device* device = nullptr;
  std::vector<std::shared_ptr<Wire>> wires;
  // By checkpoint and file.
  std::map<std::string, std::map<std::string, std::string>> checkpoints;

  absl::StatusOr<CheckpointReader> OpenCheckpoint(const std::string& name);
};

// An error from any call is a broken promise of the protocol's, and ends the simulation.
class FakeTask {
 public:
  virtual ~FakeTask() = default;

  // Does one small thing.
  virtual absl::Status Act(uint64_t random) = 0;
  // Takes the next frame of a stream that ends here, and leaves it there if it is to be `repeated`.
  virtual absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated) = 0;
  virtual TaskReport Report() const = 0;
  // Empty if it does not hold that chunk.
  virtual absl::Span<const float> Model(int chunk) const = 0;

  // For workers: SIGTERM, whether that has been dealt with, and gradients that are NaN from now on.
  virtual void Leave() {}
  virtual bool HasLeft() const { return true; }
  virtual void Poison() {}

  Assignment assignment;
  std::optional<CheckpointShare> share;
};

std::unique_ptr<FakeTask> NewFakeWorker(std::string name, Surroundings* world);
std::unique_ptr<FakeTask> NewFakeShard(Surroundings* world);

}  // namespace tandem
