#include "common/aggregate/lease_table.h"

#include <string>

#include "tests/support/expect.h"

namespace tandem {
namespace {

class LeaseTableTest : public testing::Test {
 protected:
  LeaseTableTest() { table_.Regroup(plan_); }

  FrameHandler::OutgoingFrames Send(int rank, const std::string& request) {
    FrameHandler::OutgoingFrames out;
    EXPECT_OK(table_.Receive(rank, Parse<LeaseRequest>(request), out));
    return out;
  }
  // The batches in the last answer to that request.
  BatchSet Ask(int rank, const std::string& request) {
    return BatchSet::Parse(Send(rank, request).back().frame.control().lease_grant().batches())
        .value();
  }
  void AnnounceBoth() {
    Send(0, "number: 1");
    Send(1, "number: 1");
  }

  Plan plan_ = Parse<Plan>("workers { ticket: 1 } workers { ticket: 2 }");
  LeaseTable table_;
};

TEST_F(LeaseTableTest, NothingIsLeasedUntilAllHaveSaidWhatTheyHold) {
  EXPECT_TRUE(Send(0, "number: 7 end: 10 least: 99 most: 99 counted: [0, 2]").empty());
  const FrameHandler::OutgoingFrames out = Send(1, "number: 3 held: [4, 6]");
  ASSERT_THAT(out.at(0).peers, testing::ElementsAre(0));
  // Batch 3 is kept for the other worker.
  EXPECT_THAT(out[0].frame.control().lease_grant().batches(), testing::ElementsAre(2, 3, 6, 10));
  EXPECT_TRUE(out[0].frame.control().lease_grant().exhausted());
}

TEST_F(LeaseTableTest, ARepeatGetsTheSameBatchesAndASlowWorkerStillGetsOne) {
  AnnounceBoth();
  const std::string all = "number: 2 end: 10 least: 99 most: 99";
  const BatchSet first = Ask(0, all);
  EXPECT_EQ(first.size(), 9);
  EXPECT_EQ(Ask(0, all), first);
  EXPECT_EQ(Ask(1, all), BatchSet(0, 10) - first);
}

TEST_F(LeaseTableTest, LeasesFollowTheWorkersSpeeds) {
  Send(0, "number: 1 held: [0, 399]");
  Send(1, "number: 1 held: [399, 498]");
  table_.CountRound({{0, BatchSet(0, 399)}, {1, BatchSet(399, 498)}});
  const std::string more = "number: 2 end: 1500 least: 1 most: 9999";
  // Each gets its reserved batch, and half its share of the others that are free.
  EXPECT_EQ(Ask(1, more).size(), 1 + 1000 / 5 / 2);
  EXPECT_EQ(Ask(0, more).size(), 1 + 900 * 4 / 5 / 2);
}

TEST_F(LeaseTableTest, WhatALostOrFinishedWorkerHasNotHadCountedGoesToAnother) {
  for (const bool lost : {true, false}) {
    table_ = LeaseTable();
    table_.Regroup(plan_);
    AnnounceBoth();
    ASSERT_EQ(Ask(1, "number: 2 end: 10 least: 99 most: 99"), BatchSet(1, 10));
    table_.CountRound({{1, BatchSet(1, 4)}});
    if (lost) {
      table_.Regroup(Parse<Plan>("workers { ticket: 1 } workers { standing: VACANT }"));
    } else {
      EXPECT_THAT(Send(1, "number: 3 finished: true").at(0).peers, testing::ElementsAre(0, 1));
    }
    EXPECT_EQ(Ask(0, "number: 2 end: 10 least: 99 most: 99"), BatchSet(0, 1) | BatchSet(4, 10));
  }
}

}  // namespace
}  // namespace tandem
