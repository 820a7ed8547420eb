// A stream to a shard, a relay or a worker for one generation, with a thread for each direction. It
// is opened again whenever it breaks. Thread-safe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "common/base/queue.h"
#include "common/net/access.h"
#include "grpcpp/client_context.h"
#include "grpcpp/support/sync_stream.h"
#include "proto/control.pb.h"
#include "proto/data.pb.h"

namespace tandem {

class DialedStream {
 public:
  using Outbox = Queue<WorkerFrame>;

  struct Arrival {
    // An error is a frame that the other end has refused, and ends the stream for good.
    absl::StatusOr<OwnerFrame> frame;
    // With the first frame, `opened`: the way out by that stream, and the address that answered.
    std::shared_ptr<Outbox> outbox;
    std::string address;
  };

  // How errors speak of the other end.
  struct Naming {
    // As in "shard box-2".
    std::string peer;
    std::string advice = "its `advertise` must hold an address that this member can reach";
  };

  // `take` is called on the stream's own thread. With a `naming` the other end is a worker, and
  // otherwise a server.
  DialedStream(Plan::Owner server, Open open, Access access, std::function<void(Arrival)> take,
               std::optional<Naming> naming = std::nullopt);
  DialedStream(const DialedStream&) = delete;
  DialedStream& operator=(const DialedStream&) = delete;
  ~DialedStream();

  // Starts to end it, and does not wait.
  void Close();
  std::optional<TaskReport::Outage> outage() const;
  void AddOutageTo(TaskReport& report) const {
    if (std::optional<TaskReport::Outage> found = outage())
      *report.add_outages() = *std::move(found);
  }

 private:
  using Rpc = grpc::ClientReaderWriter<WorkerFrame, OwnerFrame>;

  void Run();
  // Returns why the stream ended, or could not be opened.
  absl::Status Serve();
  // What a call has brought besides its stream.
  struct Opening {
    OwnerFrame opened;
    double round_trip_seconds = 0;
  };
  absl::StatusOr<std::unique_ptr<Rpc>> Call(const std::string& address, Opening& opening);
  absl::Status Pump(Rpc& stream, const std::string& address, Opening opening);

  const Plan::Owner server_;
  const Open open_;
  const bool to_worker_;
  const Naming naming_;
  const Access access_;
  const std::function<void(Arrival)> take_;

  mutable std::mutex mutex_;
  std::condition_variable closed_;
  std::atomic<bool> closing_ = false;
  std::optional<grpc::ClientContext> context_;
  std::optional<double> down_since_;
  std::string error_;

  std::thread thread_;
};

}  // namespace tandem
