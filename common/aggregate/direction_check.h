// In the RoundController: finds a worker whose updates keep opposing or ignoring those of the
// others, while theirs agree. It sees only workers that lease their batches from the same data,
// since others may disagree with good reason. docs/stragglers.md gives the rule. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/types/span.h"
#include "kernels/ops/vector.h"
#include "proto/data.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

// ops::SumDifferences sums an update's values by their index modulo any multiple of this. It gives
// each run of this many a sign, and Sketch gives each lane one. With the lanes' signs alone, what
// the rows of a matrix have in common would outweigh all the rest.
inline constexpr int kSketchLanes = ops::kValuesPerSign;

// A random projection of the update that has those sums, as RoundReport.sketch. The cosine of two
// sketches is near that of their updates.
std::string Sketch(absl::Span<const float> sums);

class DirectionCheck {
 public:
  explicit DirectionCheck(int batch_size) : batch_size_(batch_size) {}

  // Takes a round's reports, by rank in `plan`, after the SizeLimit, and sets the decision's
  // `opposing` and `harmful`.
  void Decide(const Plan& plan, const std::map<int, RoundReport>& reports, RoundDecision& decision);

 private:
  struct Worker {
    // The cosines are means: of this worker's with the others, and of those among the others.
    void AddRound(double own_cosine, double others_cosine, double steps);
    bool Disagrees() const;
    bool MustDropSteps() const;
    bool IsHarmful(double steps_of_job) const;

    uint64_t ticket = 0;
    // Means over recent rounds, starting from 0: of its cosines with the others, and of the cosines
    // among the others.
    double with_others = 0;
    double among_others = 0;
    // Its steps while it disagreed, less its other steps, of which those that clearly agreed count
    // several times.
    double disagreeing_steps = 0;
    int64_t rounds = 0;
    // Whether its cosine has ever been half of the others', and clearly so if that was during a
    // disagreement.
    bool has_agreed = false;
  };

  int batch_size_;
  // The steps of a worker that has been compared in every round.
  double compared_steps_ = 0;
  // By rank.
  std::map<int, Worker> workers_;
};

}  // namespace tandem
