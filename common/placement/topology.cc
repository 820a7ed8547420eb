#include "common/placement/topology.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

// A rank has a digit for each level. Workers that differ in one digit alone share a switch there.
class Cube {
 public:
  Cube(int workers, int levels) : side_(CubeSide(workers, levels)) {}
  explicit Cube(const Plan& plan) : Cube(plan.workers_size(), plan.levels()) {}

  int Digit(int rank, int level) const { return rank / Stride(level) % side_; }
  int With(int rank, int level, int digit) const {
    return rank + (digit % side_ - Digit(rank, level)) * Stride(level);
  }
  int Switch(int rank, int level) const {
    return rank / Stride(level + 1) * Stride(level) + rank % Stride(level);
  }
  void AddNeighbours(int rank, int level, std::vector<int>& ranks) const {
    for (int i = 1; i < side_; ++i) ranks.push_back(With(rank, level, Digit(rank, level) + i));
  }

 private:
  int Stride(int level) const { return level == 0 ? 1 : side_ * Stride(level - 1); }

  int side_;
};

// Step s of lane t is on level (t + s) mod k, so at any step the lanes are on different links. A
// worker takes its neighbours' sums for as long as its digits are the root's.
TreeNode CubeNode(const Plan& plan, Tree tree, int rank) {
  const Cube cube(plan);
  TreeNode node;
  for (int step = 0; step < plan.levels() && !node.parent.has_value(); ++step) {
    const int level = (tree.lane + step) % plan.levels();
    if (const int next = cube.With(rank, level, cube.Digit(tree.root, level)); next != rank) {
      node.parent = next;
    } else {
      cube.AddNeighbours(rank, level, node.children);
    }
  }
  node.followers.assign(node.children.rbegin(), node.children.rend());
  return node;
}

// Candidates are in the plan, but not in the ring.
int Around(const Plan& plan, int rank, int steps) {
  const std::vector<int> ranks = RanksTakingPart(plan);
  const int64_t place = std::ranges::find(ranks, rank) - ranks.begin();
  return ranks[(place + std::ssize(ranks) + steps) % std::ssize(ranks)];
}

// A sum starts after the root and ends at it. A broadcast goes on the same way round.
TreeNode RingNode(const Plan& plan, Tree tree, int rank) {
  TreeNode node;
  if (Around(plan, rank, -1) != tree.root) node.children = {Around(plan, rank, -1)};
  if (rank != tree.root) node.parent = Around(plan, rank, 1);
  if (Around(plan, rank, 1) != tree.root) node.followers = {Around(plan, rank, 1)};
  return node;
}

}  // namespace

TreeNode NodeOf(const Plan& plan, Tree tree, int rank) {
  if (plan.shape() == Plan::BCUBE) return CubeNode(plan, tree, rank);
  if (plan.shape() == Plan::RING) return RingNode(plan, tree, rank);
  if (rank != tree.root) return {.parent = tree.root};
  const std::vector<int> others = TargetsOf(plan, rank);
  return {.children = others, .followers = others};
}

std::vector<int> TargetsOf(const Plan& plan, int rank) {
  std::vector<int> ranks;
  if (plan.shape() == Plan::BCUBE) {
    for (int level = 0; level < plan.levels(); ++level)
      Cube(plan).AddNeighbours(rank, level, ranks);
    return ranks;
  }
  ranks = plan.shape() == Plan::RING ? std::vector{Around(plan, rank, 1)} : RanksTakingPart(plan);
  std::erase(ranks, rank);
  return ranks;
}

std::vector<int> SourcesOf(const Plan& plan, int rank) {
  if (plan.shape() == Plan::RING && RanksTakingPart(plan).size() > 1)
    return {Around(plan, rank, -1)};
  return TargetsOf(plan, rank);
}

int LevelBetween(const Plan& plan, int a, int b) {
  for (int level = 1; plan.shape() == Plan::BCUBE && level < plan.levels(); ++level) {
    if (const Cube cube(plan); cube.Digit(a, level) != cube.Digit(b, level)) return level;
  }
  return 0;
}

int CubeSwitch(int workers, int levels, int level, int rank) {
  return Cube(workers, levels).Switch(rank, level);
}

std::string PlanName(const Job& job, const Plan& plan) {
  if (plan.shape() == Plan::BCUBE) {
    return absl::StrCat("BCube(", CubeSide(plan.workers_size(), plan.levels()), ",", plan.levels(),
                        ")");
  }
  if (WorkersOwn(plan)) return plan.shape() == Plan::RING ? "ring" : "direct";
  return job.plan().has_libra() ? "libra" : "servers";
}

}  // namespace tandem
