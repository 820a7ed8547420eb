// How one kind of parameters moves between a worker and the rest of its job: a dense model, an
// embedding table or a sharded model. A Trainer holds a list of these. None is thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/sync/round_client.h"
#include "worker/sync/state_dict.h"

namespace tandem {

// What a Trainer lends to its syncs. All but `resume` outlives them.
struct SyncContext {
  RoundClient* rounds;
  // A sync adds its arrays to this, and loads them from `resume` if there is one.
  StateDict* state;
  std::optional<ResumePoint> resume;
  SendFrame send;
  // For a step that waits for the network: takes in frames for a moment.
  std::function<absl::Status()> await_frames;
  // Queues the next step's gradient, if that step is due.
  std::function<absl::Status()> start_next_step;
};

class ParameterSync {
 public:
  virtual ~ParameterSync() = default;

  // It gets the frames of these channels, apart from round control.
  virtual Channels channels() const = 0;
  // A repeated frame changes nothing, and one that breaks the protocol is an error. Each new stream
  // starts with `opened`, upon which, as upon `resend`, all that may have been lost is sent again.
  virtual absl::Status Receive(StreamId stream, const OwnerFrame& frame) = 0;
  // The rounds follow the plan of a later generation, and all streams have ended.
  virtual absl::Status Regroup() = 0;

  // Called whenever the worker considers its next action, even if it then cannot take it.
  virtual void Observe(Action next) = 0;
  // Does its part, if it has one, in kPush, kReleasePush, kPass, kMerge, kEvaluate or kDonate.
  virtual absl::Status Perform(Action action) = 0;
  // What it waits for before that action, as in "rows from shard a", or else nothing. The
  // worker has not finished while it waits before kDone.
  virtual std::string WaitingFor(Action next) const = 0;
};

using Syncs = std::vector<std::unique_ptr<ParameterSync>>;

}  // namespace tandem
