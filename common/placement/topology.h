// The plans in which workers own the chunks, as data: for each chunk, a tree along which updates
// are summed and one along which the result spreads. These functions alone know the shapes.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

struct Tree {
  int root = 0;
  int lane = 0;
  auto operator<=>(const Tree&) const = default;
};

// One worker's part in one tree. All are ranks.
struct TreeNode {
  // Whose sums it adds to its own update, in this order, and who gets the result. The root has no
  // parent.
  std::vector<int> children;
  std::optional<int> parent;
  // To whom it passes a broadcast.
  std::vector<int> followers;
};
TreeNode NodeOf(const Plan& plan, Tree tree, int rank);

// Those to whom that worker sends, in any tree, and those who send to it.
std::vector<int> TargetsOf(const Plan& plan, int rank);
std::vector<int> SourcesOf(const Plan& plan, int rank);
// The level of the link between two neighbours. It is 0 except in a BCube.
int LevelBetween(const Plan& plan, int a, int b);

// Which of that level's switches a worker is on, from 0, in a BCube of so many workers.
int CubeSwitch(int workers, int levels, int level, int rank);

// Whether frames cross other workers on their way.
inline bool HasHops(const Plan& plan) {
  return plan.shape() == Plan::RING || plan.shape() == Plan::BCUBE;
}
// As in JobStatus.
std::string PlanName(const Job& job, const Plan& plan);

}  // namespace tandem
