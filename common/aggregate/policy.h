// What a worker pushes, when, and how it merges a reply. BSP, local SGD, OSP and LOSP are four
// settings of this one struct.
#pragma once

#include <optional>

#include "proto/job.pb.h"

namespace tandem {

struct Policy {
  static Policy From(const Job& job);

  // Whether gradients are pushed, and the optimizer runs on their mean. Otherwise the optimizer
  // runs on the worker's own gradients, and the change in the weights is pushed.
  bool pushes_gradients = false;
  // Since its last push, a worker takes at least min_steps before the next, and at most max_steps.
  int min_steps = 1;
  int max_steps = 1;
  // Steps from a push to its merge. If absent, the merge comes as soon as the reply is in.
  std::optional<int> merge_after;
  // The shares of the update in flight, and of the residual, in the worker's own weights.
  float compensation = 0;
  float keep = 0;
  // Whether min_steps is left to the Tuner.
  bool automatic_period = false;
  // Whether a round closes at a Quorum, and batches are leased. Otherwise it waits for every
  // worker.
  bool has_quorum = false;
  double quorum = 1;
  // Whether updates are held to the job's SizeLimit and DirectionCheck.
  bool screens_updates = false;
};

}  // namespace tandem
