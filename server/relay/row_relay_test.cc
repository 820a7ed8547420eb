#include "server/relay/row_relay.h"

#include <cmath>
#include <map>

#include "server/rows/hot_keys.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

using Floats = std::vector<float>;

TEST(Registers, ASumThatWouldOverflowChangesNothing) {
  std::vector<int32_t> words(Registers::WordsFor(2, 2));
  Registers registers(words, 2);
  const auto add = [&](size_t rank, std::vector<int32_t> values) {
    return registers.Add(rank, values.data());
  };
  EXPECT_TRUE(add(1, {INT32_MAX - 1, INT32_MIN + 1}));
  EXPECT_TRUE(add(1, {1, -1}));
  EXPECT_FALSE(add(1, {1, 5}));
  EXPECT_FALSE(add(1, {-5, -1}));
  std::vector<int64_t> drained;
  registers.Drain([&](size_t rank, int32_t count, const int32_t* sums) {
    drained.insert(drained.end(), {static_cast<int64_t>(rank), count, sums[0], sums[1]});
  });
  EXPECT_THAT(drained, testing::ElementsAre(1, 2, INT32_MAX, INT32_MIN));
  EXPECT_THAT(words, testing::Each(0));
}

TEST(HotKeys, AreRankedAndFollowADrift) {
  HotKeys finder;
  std::vector<uint64_t> current;
  int choices = 0;
  for (int sample = 0; sample < 80; ++sample) {
    const uint64_t first = sample < 40 ? 0 : 100;
    for (int i = 1; i <= 5; ++i) finder.Count(first + i, i);
    finder.Count(1000 + sample, 1);
    if (const auto better = finder.EndSample(current, 3)) {
      current = *better;
      ++choices;
    }
    if (sample == 39) {
      EXPECT_THAT(current, testing::ElementsAre(5, 4, 3));
      EXPECT_EQ(choices, 1);
    }
  }
  EXPECT_THAT(current, testing::UnorderedElementsAre(105, 104, 103));
}

class RowRelayTest : public testing::Test {
 protected:
  absl::Status Push(int rank, const std::vector<uint32_t>& ranks, Floats values) {
    WorkerFrame frame;
    RowList& list = *frame.mutable_row_push()->add_lists();
    list.set_hot_set(1);
    list.mutable_ranks()->Assign(ranks.begin(), ranks.end());
    list.set_values(raw_.Encode(absl::MakeSpan(values)));
    return relay_.Receive(rank, frame, 0).status();
  }
  FrameHandler::OutgoingFrames Pull(int rank, const std::string& pull) {
    return relay_.Receive(rank, Parse<WorkerFrame>("row_pull { " + pull + " }"), 0).value();
  }

  const RowCodec raw_{CodecConfig(), 1};
  std::vector<WorkerFrame> sent_;
  RelayStatus status_;
  RowRelay relay_{
      Parse<Job>("sync { bsp {} } plan { libra { hot_keys: 4 fraction_bits: 20 } }"),
      {Parse<Plan>("layout { table { width: 1 } } workers {} workers {} owners {} relays {}"), 0, 0,
       [this](WorkerFrame frame) { sent_.push_back(std::move(frame)); }, &status_}};
};

TEST_F(RowRelayTest, SumsAreWithinTheStepAndNeverWrap) {
  ASSERT_OK(Push(0, {0, 1, 2}, {0.1, 2000, 1e9}));
  ASSERT_OK(Push(0, {0, 1, 2}, {0.1, 2000, 1e9}));
  EXPECT_TRUE(sent_.empty());
  ASSERT_OK(Push(1, {0, 1, 3}, {0.2, 2000, -1e-3}));
  ASSERT_EQ(sent_.size(), 1);
  const RowList& list = sent_[0].row_push().lists(0);
  Floats values;
  raw_.Decode(list.values(), RowsIn(list), values);
  std::map<uint32_t, double> sums;
  for (int i = 0; i < list.ranks_size(); ++i) sums[list.ranks(i)] += values[i];
  EXPECT_NEAR(sums[0], 0.3, std::ldexp(1, -20));
  EXPECT_EQ(sums[1], 4000);
  EXPECT_EQ(sums[2], 1e9);
  EXPECT_NEAR(sums[3], -1e-3, std::ldexp(1, -21));
  EXPECT_EQ(RowsIn(list), 5);
  EXPECT_EQ(status_.overflows(), 2);
}

TEST_F(RowRelayTest, ARowIsFetchedOnceForAllWorkersAndAgainWhenItIsTooOld) {
  EXPECT_TRUE(Pull(0, "id: 7 after: 3 list { hot_set: 1 ranks: [2, 0] }").empty());
  EXPECT_TRUE(Pull(1, "id: 9 after: 3 list { hot_set: 1 ranks: [0] }").empty());
  ASSERT_EQ(sent_.size(), 1);
  OwnerFrame reply;
  Floats rows = {20, 10};
  reply.mutable_row_reply()->set_id(sent_[0].row_pull().id());
  reply.mutable_row_reply()->set_values(raw_.Encode(absl::MakeSpan(rows)));
  const FrameHandler::OutgoingFrames answers = relay_.ReceiveFromOwner(reply).value();
  ASSERT_EQ(answers.size(), 2);
  raw_.Decode(answers[1].frame.row_reply().values(), 1, rows);
  EXPECT_EQ(rows, Floats{10});
  EXPECT_EQ(Pull(1, "id: 10 after: 2 list { hot_set: 1 ranks: [2] }").size(), 1);
  EXPECT_TRUE(Pull(1, "id: 11 after: 4 list { hot_set: 1 ranks: [2] }").empty());
  EXPECT_TRUE(Pull(1, "id: 12 after: 5 list { hot_set: 1 ranks: [2] }").empty());
  EXPECT_TRUE(Pull(0, "id: 8 after: 4 list { hot_set: 1 ranks: [2] }").empty());
  EXPECT_EQ(sent_.size(), 3);
}

TEST_F(RowRelayTest, WhatItHasNoRegistersForIsRefused) {
  EXPECT_ERROR(Push(0, {4}, {1}), "not hot");
  EXPECT_ERROR(Push(0, {0, 1}, {1}), "4 bytes where 8 belong");
}

}  // namespace
}  // namespace tandem
