#include "server/coordinator/cluster/wiring.h"

#include <algorithm>
#include <deque>
#include <random>

#include "common/placement/topology.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

class Cube {
 public:
  Cube(int workers, int levels) : levels_(levels), entries_(workers) {
    for (int rank = 0; rank < workers; ++rank) {
      member(rank).set_name(absl::StrCat("w", rank));
      member(rank).add_addresses("main");
      for (int level = 0; level < levels; ++level) {
        member(rank).add_links(absl::StrCat("host", rank, ":", level));
        member(rank).add_switches(
            absl::StrCat("s", level, "-", CubeSwitch(workers, levels, level, rank)));
      }
    }
  }

  MemberStatus& member(int rank) { return entries_[rank].member; }

  absl::StatusOr<Entries> Place(uint64_t seed, int count = 0) {
    Entries shuffled;
    for (const MemberRegistry::Entry& entry : entries_) shuffled.push_back(&entry);
    std::ranges::shuffle(shuffled, std::mt19937_64(seed));
    return FindCube(Parse<Job>(absl::StrCat("workers: ", count > 0 ? count : std::ssize(entries_),
                                            " plan { bcube { levels: ", levels_, " } }")),
                    shuffled);
  }

 private:
  int levels_;
  std::deque<MemberRegistry::Entry> entries_;
};

TEST(Wiring, WorkersInAnyOrderArePlacedSoThatNeighboursShareASwitch) {
  for (const auto& [workers, levels] :
       {std::pair{5, 1}, {4, 2}, {9, 2}, {8, 3}, {27, 3}, {16, 4}}) {
    Cube cube(workers, levels);
    const Entries placed = cube.Place(workers).value();
    Plan plan;
    plan.set_shape(Plan::BCUBE);
    plan.set_levels(levels);
    for (int rank = 0; rank < workers; ++rank) plan.add_workers();
    for (int rank = 0; rank < workers; ++rank) {
      for (const int other : TargetsOf(plan, rank)) {
        const int level = LevelBetween(plan, rank, other);
        EXPECT_EQ(placed[rank]->member.switches(level), placed[other]->member.switches(level));
      }
    }
  }
}

TEST(Wiring, ASmallerCubeIsFoundInALargerOne) {
  for (const uint64_t seed : {1, 2, 3}) {
    Cube cube(27, 3);
    const Entries placed = cube.Place(seed, 8).value();
    for (int level = 0; level < 3; ++level)
      EXPECT_EQ(placed[7]->member.switches(level),
                placed[7 - (1 << level)]->member.switches(level));
  }
  EXPECT_ERROR(Cube(8, 3).Place(1, 27), "too few workers");
  Cube line(9, 2);
  for (int rank = 0; rank < 9; ++rank) line.member(rank).set_switches(1, "one");
  EXPECT_ERROR(line.Place(1, 4), "no 4 of the 9 form one");
}

TEST(Wiring, AnyOneStrayLinkIsNamed) {
  for (const auto& [workers, levels] : {std::pair{9, 2}, {8, 3}}) {
    for (int rank = 0; rank < workers; ++rank) {
      for (const char* wrong : {"elsewhere", "s0-0", "s1-0", "s1-2"}) {
        Cube cube(workers, levels);
        if (cube.member(rank).switches(1) == wrong) continue;
        cube.member(rank).set_switches(1, wrong);
        EXPECT_ERROR(cube.Place(rank),
                     absl::StrCat("the level-1 link of worker w", rank, " (host", rank, ":1)"))
            << wrong;
      }
    }
  }
}

TEST(Wiring, AMissingAddressIsNamed) {
  Cube cube(4, 2);
  MemberStatus& worker = cube.member(3);
  EXPECT_EQ(WhatItLacks(Parse<Job>("plan { bcube {} }"), worker), "");
  EXPECT_EQ(WhatItLacks(Parse<Job>("plan { bcube { levels: 3 } }"), worker),
            "worker w3 has no address for level 2 in its `links`");
  worker.clear_addresses();
  EXPECT_EQ(WhatItLacks(Parse<Job>("plan { ring {} }"), worker),
            "worker w3 has no `listen` address");
  EXPECT_EQ(WhatItLacks(Job(), worker), "");
}

}  // namespace
}  // namespace tandem
