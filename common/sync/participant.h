// A worker's side of the protocol: frames and finished work in, frames and the next action out. It
// joins a Pacer, which decides, to a Replica, which computes. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "common/sync/pacer.h"
#include "common/sync/replica.h"
#include "proto/data.pb.h"

namespace tandem {

class Participant {
 public:
  // Queues a frame for the owner with that index. It must not block.
  using Send = std::function<void(int, WorkerFrame)>;

  // Takes its buffers from `arena`. `plan` must outlive it. Start() comes once the weights are set.
  Participant(const Job& job, const Plan* plan, int rank, ModelBuffers model, Arena& arena,
              Send send);
  void Start() { replica_.Start(); }

  // The caller answers each action with the call below that has its name.
  Action Next() const { return pacer_.Next(); }
  void OnGradientComputed() { pacer_.OnGradientComputed(); }
  void OnGradientApplied() { pacer_.OnGradientApplied(); }
  // With `last`, asks that this round end the job. A NaN or infinite update is an error, and
  // touches neither the residual nor the network. `kept` is for Codec::Keeping.
  absl::Status Push(bool last, int kept = 0);
  void Merge();
  // `tally` holds this worker's results on its share of the test data.
  absl::Status OnEvaluated(Tally tally);

  // A repeated frame changes nothing. One that breaks the protocol is an error.
  absl::Status Receive(int owner, const OwnerFrame& frame);

  // Steps in a whole turn of the fragments.
  void SetPeriod(int steps);

  const Pacer& pacer() const { return pacer_; }
  Replica& replica() { return replica_; }
  // The job's examples as of the last merge.
  int64_t job_examples() const { return job_examples_; }
  // What each worker put into the last round that was answered.
  const Reply& lead_reply() const { return lead_reply_; }
  // The last tally sent, and the last verdict's metrics.
  const Tally& tally() const { return tally_; }
  const Metrics& metrics() const { return metrics_; }
  // The owner of the first frame that is awaited.
  int AwaitedOwner() const;

 private:
  absl::Status ReceiveReply(int owner, const Reply& reply);

  const Plan* plan_;
  int64_t batch_size_;
  Send send_;
  Pacer pacer_;
  Replica replica_;
  // By fragment: this worker's steps when it was last pushed.
  std::vector<int64_t> pushed_at_;
  // Of the round in flight: which of its chunks are in, and chunk 0's reply without its payload.
  std::vector<bool> answered_;
  int unanswered_ = 0;
  Reply lead_reply_;
  int64_t job_examples_ = 0;
  Tally tally_;
  Metrics metrics_;
};

}  // namespace tandem
