// Stand-ins for the daemons' threads and sockets, around the production protocol core.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/aggregate/sync_server.h"
#include "kernels/device.h"
#include "proto/control.pb.h"

namespace tandem {

inline constexpr int kFakeParameters = 2 * 4096 + 50;

// One stream. Either end may break it, and the other finds out when it next looks.
struct Wire {
  // Who dialled, and whom.
  std::string client;
  std::string server;
  Open open;
  std::deque<WorkerFrame> up;
  std::deque<OwnerFrame> down;
  bool broken = false;
  // When a frame last could have crossed it.
  double moved = 0;
};

// What a member's task sees of the rest of the cluster.
struct World {
  double now = 0;
  Device* device = nullptr;
  int workers_started = 0;
  int64_t log_bytes = ReplyLog::kLeastCapacity;
  int64_t late_updates = 0;
  int incremental_checkpoints = 0;
  // Of all relays together: hot rows that they have summed, and the latest hot set.
  int64_t rows_summed = 0;
  uint32_t hot_set = 0;
  std::vector<std::shared_ptr<Wire>> wires;
  // By checkpoint and file.
  std::map<std::string, std::map<std::string, std::string>> checkpoints;

  absl::StatusOr<CheckpointReader> OpenCheckpoint(const std::string& name);
};

// As a DialedStream.
class FakeStream {
 public:
  FakeStream(World* world, std::string client, std::string server, Open open);
  FakeStream(const FakeStream&) = delete;
  FakeStream& operator=(const FakeStream&) = delete;
  ~FakeStream() { wire_->broken = true; }

  // Dials again if it has broken.
  void Tend();
  void Send(WorkerFrame frame) const;
  // The next frame, if that is its wire.
  std::optional<OwnerFrame> Take(const std::shared_ptr<Wire>& wire, bool repeated);
  void AddOutage(TaskReport& report) const;

 private:
  World* world_;
  std::shared_ptr<Wire> wire_;
  std::optional<double> down_since_;
};

// As a StreamServer.
class FakeStreamServer {
 public:
  FakeStreamServer() = default;
  FakeStreamServer(const FakeStreamServer&) = delete;
  FakeStreamServer& operator=(const FakeStreamServer&) = delete;
  ~FakeStreamServer() { Attach(nullptr); }

  void Attach(FrameHandler* handler);
  void Post(const FrameHandler::OutgoingFrames& outgoing);
  // Notices the wires that have broken.
  void Tend();
  absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated, double now);
  bool Has(int peer) const { return links_.contains(peer); }

 private:
  FrameHandler* handler_ = nullptr;
  std::map<int, std::shared_ptr<Wire>> links_;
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
  // By index: the chunks of the model that it holds.
  virtual std::map<int, std::vector<float>> Model() const = 0;

  // Makes a worker's gradients NaN from now on. Servers compute none.
  virtual void Poison() = 0;

  Assignment assignment;
  std::optional<CheckpointShare> share;
};

std::unique_ptr<FakeTask> NewFakeWorker(std::string name, World* world);
std::unique_ptr<FakeTask> NewFakeShard(std::string name, World* world);
std::unique_ptr<FakeTask> NewFakeRelay(std::string name, World* world);

}  // namespace tandem
