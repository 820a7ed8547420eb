// A SyncServer whose rounds close at a quorum, with its Quorum and its ReplyLog. It is the second
// shard, so it has a chunk of one value and is not the controller.

#include <map>
#include <string>
#include <vector>

#include "common/aggregate/sync_server.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

using testing::ElementsAre;

class QuorumRounds : public testing::Test {
 protected:
  void Start(int workers, int64_t log_bytes = ReplyLog::kLeastCapacity) {
    auto plan = Parse<Plan>(R"(layout { tensors { shape: 2 } } owners {} owners {}
        chunks { size: 1 } chunks { offset: 1 size: 1 owner: 1 })");
    for (int rank = 0; rank < workers; ++rank) plan.add_workers()->set_ticket(rank);
    const auto job =
        Parse<Job>("batch_size: 1 optimizer { sgd {} } push { raw {} } pull { raw {} }");
    owner_ = SyncServer::Create(job, plan, 1, log_bytes).value();
    for (int rank = 0; rank < workers; ++rank) Send(rank, Parse<WorkerFrame>("position {}"));
  }
  void Note(const SyncServer::OutgoingFrames& outgoing) {
    for (const SyncServer::OutgoingFrame& addressed : outgoing) {
      for (const int rank : addressed.peers)
        received_[rank].push_back(addressed.frame.reply().round());
    }
  }
  void Send(int rank, const WorkerFrame& frame) {
    Note(owner_->Receive(rank, frame, now_).value());
  }
  static WorkerFrame Update(int64_t round, float value, int64_t samples = 1) {
    WorkerFrame frame;
    Push& push = *frame.mutable_push();
    push.set_round(round);
    push.set_chunk(1);
    push.set_samples(samples);
    push.set_payload(std::string_view(reinterpret_cast<const char*>(&value), sizeof(value)));
    return frame;
  }
  void Pass(int rank, int64_t round) {
    Send(rank, Parse<WorkerFrame>(absl::StrCat("position { passes: true round: ", round, " }")));
  }
  void Wait(double seconds) { Note(owner_->Tick(now_ += seconds).value()); }
  // Those workers push 1 for the open round, a tenth of a second on. Returns whether it closes.
  bool Round(const std::vector<int>& ranks) {
    const int64_t round = rounds();
    Wait(0.1);
    for (const int rank : ranks) Send(rank, Update(round, 1));
    return rounds() > round;
  }

  int64_t rounds() const { return owner_->Status().rounds(); }
  float weight() const { return owner_->GlobalWeights(1)[0]; }
  TaskReport lags() const {
    TaskReport report;
    owner_->AddLagsTo(report);
    return report;
  }

  double now_ = 0;
  std::unique_ptr<SyncServer> owner_;
  // By rank: the rounds of the replies that it has been sent.
  std::map<int, std::vector<int64_t>> received_;
};

TEST_F(QuorumRounds, AWorkerIsAwaitedForOneGracePeriodAndAgainOnceItIsPrompt) {
  Start(3);
  for (int round = 0; round < 3; ++round) ASSERT_TRUE(Round({0, 1, 2}));
  EXPECT_FALSE(Round({0, 1}));
  Wait(0.34);
  EXPECT_EQ(rounds(), 3) << "the grace is 3 times the usual 0.1 s, and 0.05 s";
  Wait(0.02);
  EXPECT_EQ(rounds(), 4);
  EXPECT_TRUE(Round({0, 1}));
  EXPECT_TRUE(Round({2, 0, 1}));
  EXPECT_FALSE(Round({0, 1}));
}

TEST_F(QuorumRounds, AWorkerThatBringsLittleIsNotAwaitedForADelayThatAnEqualOneIs) {
  for (const int samples : {10, 1}) {
    Start(3);
    int awaited = 0;
    for (int round = 0; round < 20; ++round) {
      Wait(0.1);
      for (const int rank : {0, 1}) Send(rank, Update(round, 1, /*samples=*/10));
      if (rounds() == round) ++awaited;
      Wait(0.04);
      Send(2, Update(round, 1, samples));
    }
    EXPECT_EQ(awaited == 20, samples == 10);
    EXPECT_EQ(awaited < 8, samples == 1);
  }
}

TEST_F(QuorumRounds, NeitherOfTwoEqualWorkersGoesOnAloneButAMuchFasterOneDoes) {
  Start(2);
  ASSERT_TRUE(Round({0, 1}));
  EXPECT_FALSE(Round({0}));
  Wait(100);
  EXPECT_EQ(rounds(), 1);
  Send(1, Update(1, 1, /*samples=*/9));
  EXPECT_FALSE(Round({1}));
  Wait(1000);
  EXPECT_EQ(rounds(), 3);
}

TEST_F(QuorumRounds, ARoundThatAwaitsAllHasNoDeadline) {
  Start(3);
  WorkerFrame frame = Update(0, 1);
  frame.mutable_push()->set_awaits_all(true);
  for (const int rank : {0, 1}) Send(rank, frame);
  Wait(100);
  EXPECT_EQ(rounds(), 0);
  Pass(2, 0);
  EXPECT_EQ(rounds(), 1);
}

TEST_F(QuorumRounds, ALatePushCountsOnceOnTopOfTheMeanAndLessWithItsAge) {
  Start(3);
  Round({0, 1});
  Wait(1);
  ASSERT_TRUE(Round({0, 1}));
  ASSERT_EQ(weight(), 2);
  const WorkerFrame late = Update(0, 90, /*samples=*/2);
  Send(2, late);
  Send(2, late);
  ASSERT_TRUE(Round({0, 1}));
  EXPECT_FLOAT_EQ(weight(), 3 + 90.0F / 3 / 3) << "it is one worker of three, and two rounds late";
  Send(2, late);
  ASSERT_TRUE(Round({0, 1}));
  EXPECT_FLOAT_EQ(weight(), 14);
}

TEST_F(QuorumRounds, AWorkerGetsEachRoundOnceAndOnlyAWindowAhead) {
  Start(3);
  Round({0, 1});
  Wait(1);
  while (rounds() < 100) ASSERT_TRUE(Round({0, 1}));
  EXPECT_EQ(received_[2].size(), 65);
  EXPECT_EQ(lags().lags().at(2), 99);
  for (int round = 0; round < 100; ++round) Pass(2, round);
  EXPECT_EQ(received_[2], received_[0]);
  EXPECT_TRUE(lags().lags().empty());
}

TEST_F(QuorumRounds, RoundsWaitForAWorkerThatStandsStillAndOneThatIsTooSlowFallsBehind) {
  // It holds 18 rounds.
  Start(3, /*log_bytes=*/10000);
  Round({0, 1});
  Wait(1);
  while (rounds() < 100 && Round({0, 1})) {
  }
  Wait(100);
  EXPECT_EQ(rounds(), 10);
  for (int64_t position = 1; lags().fell_behind().empty(); ++position) {
    ASSERT_LT(position, 20);
    Pass(2, position);
    Wait(1);
    for (int round = 0; round < 4; ++round) ASSERT_TRUE(Round({0, 1}));
  }
  EXPECT_THAT(lags().fell_behind(), ElementsAre(2));

  WorkerFrame lost = Update(0, 1000);
  lost.mutable_push()->set_resent(true);
  Send(2, lost);
  ASSERT_TRUE(Round({0, 1}));
  EXPECT_EQ(weight(), rounds()) << "the log cannot tell whether that push has been counted";
}

TEST_F(QuorumRounds, ARoundThatNoWorkerCanHaveReachedIsRefused) {
  Start(2);
  for (const WorkerFrame& frame : {Update(1, 1), Update(-1, 1), Update(INT64_MAX, 1),
                                   Parse<WorkerFrame>("position { round: 1000000000000 }")})
    EXPECT_TRUE(absl::IsInvalidArgument(owner_->Receive(0, frame).status())) << frame.DebugString();
  EXPECT_TRUE(Round({0, 1}));
}

}  // namespace
}  // namespace tandem
