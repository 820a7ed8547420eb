// In the RoundController: follows the usual size of the workers' updates, and sets the size above
// which a worker clips its own. docs/stragglers.md gives the rule. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "proto/data.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

// The size of an update, made comparable between workers that take different numbers of steps.
float UpdateSize(double norm, int64_t steps);
bool IsValidSize(float size);
// Since the job started or resumed.
float LargestUsualSize(const RoundDecision& decision);

class SizeLimit {
 public:
  // Takes a round's reports, by rank in `plan`, and sets the decision's `usual_size` and
  // `size_limit`.
  void Decide(const Plan& plan, const std::map<int, RoundReport>& reports, RoundDecision& decision);
  // Goes on from an earlier controller's limit.
  void Adopt(const RoundDecision& decision);

 private:
  struct Worker {
    // Of its last update that was not zero.
    float size = 0;
    // Its recent samples, decayed each round.
    double weight = 0;
  };

  float UsualSize() const;

  // By ticket and rank.
  std::map<std::pair<uint64_t, int>, Worker> workers_;
  float limit_ = 0;
};

}  // namespace tandem
