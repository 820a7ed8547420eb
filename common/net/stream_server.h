// Joins a FrameHandler to its peers' streams: it reads their frames into the handler, and writes
// the handler's outgoing frames to them. The handler is used only under a lock that the stream
// server's owner supplies.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "common/aggregate/frame_handler.h"
#include "common/base/queue.h"
#include "proto/control.pb.h"

namespace tandem {

// A server's end of a stream. One thread may read while another writes.
class WorkerStream {
 public:
  virtual ~WorkerStream() = default;

  // Both return false once the stream is broken. With `more`, the frame may wait for the next.
  virtual bool Read(WorkerFrame* frame) = 0;
  virtual bool Write(const OwnerFrame& frame, bool more) = 0;
  // Breaks it, from any thread.
  virtual void Cancel() = 0;
};

// What a job's streams lead to. Thread-safe.
class StreamEndpoint {
 public:
  virtual ~StreamEndpoint() = default;

  // Serves the peer that sent `open` until its stream or the job ends.
  virtual absl::Status Serve(const Open& open, WorkerStream& stream) = 0;
};

class StreamServer {
 public:
  // Both are called with the lock held, and never after Close(): `on_frame` when the handler has
  // taken one, and `on_trouble` when a stream has ended or there is a refusal or a failure.
  StreamServer(std::mutex* mutex, std::function<void()> on_frame, std::function<void()> on_trouble);

  // Serves the peer that sent `open` until its stream ends. Call it without the lock, and all the
  // others with it.
  absl::Status Serve(const Open& open, WorkerStream& stream);

  // Breaks all streams. Later ones lead to `handler`, which follows that generation. With none they
  // are turned away.
  void Attach(FrameHandler* handler, uint64_t generation);
  void Close();
  void Post(FrameHandler::OutgoingFrames outgoing);
  // Whether it has a handler, and no failure. The handler may then be used outside a stream, and
  // Follow takes the outcome: frames to post, or a failure.
  bool serving() const { return handler_ != nullptr && failure_.ok(); }
  void Follow(absl::StatusOr<FrameHandler::OutgoingFrames> outgoing);

  bool Has(int peer) const { return links_.contains(peer); }
  // By peer: why the handler refused its frame.
  const std::map<int, std::string>& refusals() const { return refusals_; }
  // Any other error of the handler's. It takes no frame after that.
  const absl::Status& failure() const { return failure_; }

 private:
  struct Link {
    int peer;
    WorkerStream* stream;
    // A reply is shared by the queues of all the peers.
    Queue<std::shared_ptr<const OwnerFrame>> outbox;
  };

  absl::Status Admit(const Open& open, Link& link);
  absl::Status ReadFrames(Link& link);
  bool IsCurrent(const Link& link) const;

  std::mutex* const mutex_;
  const std::function<void()> on_frame_;
  const std::function<void()> on_trouble_;

  // Signalled when a peer may no longer be ahead, and when the handler changes.
  std::condition_variable moved_;
  FrameHandler* handler_ = nullptr;
  uint64_t generation_ = 0;
  bool closed_ = false;
  // By peer.
  std::map<int, Link*> links_;
  std::map<int, std::string> refusals_;
  absl::Status failure_;
};

// The coordinator gives up a peer whose frame was refused, and a member that has failed.
void ReportTrouble(const StreamServer& stream_server, const Plan& plan, TaskReport& report);

}  // namespace tandem
