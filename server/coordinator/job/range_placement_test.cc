#include "server/coordinator/job/range_placement.h"

#include <map>
#include <random>

#include "tests/support/expect.h"

namespace tandem {
namespace {

class RangePlacementTest : public testing::Test {
 protected:
  void AddShard(const std::string& machine) {
    Plan::Owner& owner = *plan_.add_owners();
    owner.set_ticket(++last_id_);
    owner.add_addresses(absl::StrCat(machine, ":", last_id_));
  }
  void Start(int shards) {
    plan_ = Parse<Plan>("layout { table { width: 1 } }");
    for (int i = 0; i < shards; ++i) AddShard(absl::StrCat("host", last_id_));
    DealRanges(plan_);
  }
  // Fills every backup at once. No step may leave a range with fewer whole copies than it needs.
  void Settle(int copies) {
    for (int step = 0; step < 20; ++step) {
      const int before = std::min(FewestCopies(plan_), copies);
      if (!placement_.Improve(copies, limits_)) return;
      EXPECT_GE(FewestCopies(plan_), before);
      for (Plan::Range& range : *plan_.mutable_ranges()) {
        for (Plan::Range::Backup& backup : *range.mutable_backups()) backup.set_complete(true);
      }
    }
    FAIL() << "ranges keep moving";
  }
  // By shard: the ranges that it serves, and those that it holds.
  std::map<uint64_t, std::pair<int, int>> Loads() const {
    std::map<uint64_t, std::pair<int, int>> loads;
    for (const Plan::Range& range : plan_.ranges()) {
      Tickets holders = {range.primary()};
      for (const auto& backup : range.backups()) EXPECT_TRUE(holders.insert(backup.shard()).second);
      ++loads[range.primary()].first;
      for (const uint64_t holder : holders) ++loads[holder].second;
    }
    return loads;
  }

  uint64_t last_id_ = 0;
  Plan plan_;
  RangePlacement::Limits limits_;
  RangePlacement placement_{&plan_, [this] { return ++last_id_; }};
};

TEST_F(RangePlacementTest, ATableSurvivesAnyOneShardOnceItsBackupsAreComplete) {
  Start(3);
  ASSERT_TRUE(placement_.Improve(2, limits_));
  EXPECT_FALSE(RangesSurvive(plan_, {1}));
  for (Plan::Range& range : *plan_.mutable_ranges()) range.mutable_backups(0)->set_complete(true);
  for (const auto& [shard, load] : Loads()) {
    EXPECT_EQ(load, std::pair(4, 8));
    EXPECT_TRUE(RangesSurvive(plan_, {shard}));
  }
  EXPECT_FALSE(RangesSurvive(plan_, {1, 2}));
}

TEST_F(RangePlacementTest, LoadsStayEvenAsShardsComeAndGo) {
  std::mt19937 random(1);
  for (const int copies : {1, 2, 3}) {
    Start(2);
    Settle(copies);
    for (int change = 0; change < 60; ++change) {
      if (const int shards = plan_.owners_size(); shards < 2 || (shards < 6 && random() % 2 == 0)) {
        AddShard(absl::StrCat("host", last_id_));
      } else if (copies > 1) {
        const int lost = static_cast<int>(random() % shards);
        ASSERT_TRUE(RangesSurvive(plan_, {plan_.owners(lost).ticket()}));
        placement_.RemoveShards({plan_.owners(lost).ticket()});
        plan_.mutable_owners()->DeleteSubrange(lost, 1);
      }
      Settle(copies);
      const int shards = plan_.owners_size();
      ASSERT_EQ(FewestCopies(plan_), std::min(copies, shards));
      ASSERT_EQ(Loads().size(), shards);
      for (const auto& [shard, load] : Loads()) {
        EXPECT_NEAR(load.first, 12.0 / shards, 1.5);
        EXPECT_NEAR(load.second, 12.0 * std::min(copies, shards) / shards, 1.5);
      }
    }
  }
}

TEST_F(RangePlacementTest, ANewShardRelievesFullOnesBeforeItTakesBackups) {
  Start(2);
  limits_.full = {plan_.owners(0).ticket(), plan_.owners(1).ticket()};
  AddShard("new");
  ASSERT_TRUE(placement_.Improve(2, limits_));
  EXPECT_FALSE(placement_.Improve(2, limits_));
  EXPECT_EQ(Loads()[plan_.owners(2).ticket()], std::pair(0, 4));
  for (Plan::Range& range : *plan_.mutable_ranges()) {
    for (Plan::Range::Backup& backup : *range.mutable_backups()) backup.set_complete(true);
  }
  Settle(2);
  for (const auto& [shard, load] : Loads()) EXPECT_EQ(load.first, 4);
}

TEST_F(RangePlacementTest, CopiesGoToAnotherMachineOnceThereIsOne) {
  plan_ = Parse<Plan>("layout { table { width: 1 } }");
  AddShard("first");
  AddShard("first");
  DealRanges(plan_);
  Settle(2);
  EXPECT_FALSE(RangesSurvive(plan_, {1, 2}));
  AddShard("second");
  Settle(2);
  EXPECT_TRUE(RangesSurvive(plan_, {1, 2}));
}

}  // namespace
}  // namespace tandem
