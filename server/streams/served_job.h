// One job on a shard or a relay. Thread-safe.
#pragma once

#include "common/net/task.h"
#include "server/streams/switchboard.h"

namespace tandem {

class ServedJob {
 public:
  virtual ~ServedJob() = default;

  // The task's thread: follows the orders until End().
  virtual void Run() = 0;
  // Breaks the streams, and makes Run() return. After that the job no longer uses its TaskHost.
  virtual void End() = 0;

  // As for a Task.
  virtual void Update(const Assignment& assignment) = 0;
  virtual TaskReport Report() const = 0;

  // Serves the peer that sent `open` until its stream or the job ends.
  virtual absl::Status Serve(const Open& open, WorkerStream& stream) = 0;
};

// The coordinator gives up a peer whose frame was refused, and a server that has failed.
inline void ReportTrouble(const Switchboard& board, const Plan& plan, TaskReport& report) {
  for (const auto& [peer, why] : board.refusals()) {
    const bool relay = IsRelay(peer);
    (*report
          .mutable_refusals())[relay ? plan.relays(~peer).ticket() : plan.workers(peer).ticket()] =
        absl::StrCat(
            "refused a frame from ",
            relay ? "relay " + plan.relays(~peer).name() : "worker " + plan.workers(peer).name(),
            ": ", why);
  }
  if (!board.failure().ok()) MarkFailed(report, board.failure());
}

}  // namespace tandem
