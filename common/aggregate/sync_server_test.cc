#include "common/aggregate/sync_server.h"

#include <cmath>
#include <thread>

#include "tests/support/expect.h"

namespace tandem {
namespace {

WorkerFrame PushOf(int round, int64_t samples, const std::vector<float>& values, int chunk = 0) {
  WorkerFrame frame;
  Push& push = *frame.mutable_push();
  push.set_round(round);
  push.set_chunk(chunk);
  push.set_samples(samples);
  push.set_payload(
      std::string_view(reinterpret_cast<const char*>(values.data()), 4 * values.size()));
  return frame;
}

WorkerFrame Control(const std::string& text) {
  return Parse<WorkerFrame>("control { " + text + " }");
}

class SyncServerTest : public testing::Test {
 protected:
  // Whether the frame was taken with no answer.
  bool Absorbs(int rank, const WorkerFrame& frame) {
    return owner_->Receive(rank, frame).value().empty();
  }
  OwnerFrame Answer(int rank, const WorkerFrame& frame) {
    return owner_->Receive(rank, frame).value().at(0).frame;
  }

  const Plan plan_ = Parse<Plan>(R"(layout { tensors { shape: 2 } } chunks { size: 2 } steps: 100
      workers { name: "a" } workers { name: "b" } workers { name: "c" } owners {}
      schema { label { kind: CATEGORY } })");
  const Job job_ =
      Parse<Job>(R"(workers: 3 batch_size: 1 optimizer { sgd {} } push { raw {} } pull { raw {} }
      sync { local_sgd {} } eval { every_steps: 2 } stop { target: 0.75 })");
  std::unique_ptr<SyncServer> owner_ = SyncServer::Create(job_, plan_, 0).value();
};

TEST_F(SyncServerTest, WeightsBySamplesAndCountsARepeatOnce) {
  EXPECT_TRUE(Absorbs(1, PushOf(0, 3, {4, 0})));
  EXPECT_TRUE(Absorbs(1, PushOf(0, 3, {4, 0})));
  EXPECT_TRUE(Absorbs(2, PushOf(0, 0, {})));
  EXPECT_EQ(owner_->HeldBytes(1), 8);
  EXPECT_EQ(owner_->Status().waiting_for(), "a");
  const Reply reply = Answer(0, PushOf(0, 1, {0, 8})).reply();
  EXPECT_THAT(reply.samples(), testing::ElementsAre(1, 3, 0));
  EXPECT_EQ(Answer(0, PushOf(0, 1, {0, 8})).reply().payload(), reply.payload())
      << "it is answered again";
  EXPECT_THAT(owner_->GlobalWeights(0), testing::ElementsAre(3, 2));
  EXPECT_EQ(owner_->HeldBytes(1), 0);
  EXPECT_TRUE(Absorbs(0, Control("report { samples: 1 }")));
  EXPECT_TRUE(Absorbs(2, Control("report {}")));
  EXPECT_EQ(owner_->Status().waiting_for(), "b") << "its report is missing";
}

TEST_F(SyncServerTest, SumsInTheOrderOfRanksWhateverTheOrderOfArrival) {
  EXPECT_TRUE(Absorbs(2, PushOf(0, 1, {3, 0})));
  EXPECT_TRUE(Absorbs(1, PushOf(0, 1, {-3e20, 0})));
  Answer(0, PushOf(0, 1, {3e20, 0}));
  EXPECT_EQ(owner_->GlobalWeights(0)[0], 1);
}

TEST_F(SyncServerTest, LargeChunksAreSummedOnOtherThreadsAndPublishedAsEachIsDone) {
  const auto plan = Parse<Plan>(R"(layout { tensors { shape: 600000 } } workers {} owners {}
      chunks { size: 200000 } chunks { offset: 200000 size: 200000 }
      chunks { offset: 400000 size: 200000 })");
  owner_ = SyncServer::Create(job_, plan, 0).value();
  std::vector<std::function<void()>> offloaded;
  owner_->SetOffload([&](std::function<void()> work) {
    if (offloaded.size() == 2) return false;
    offloaded.push_back(std::move(work));
    return true;
  });
  const auto push = [](int chunk) {
    return PushOf(0, 1, std::vector(200000, static_cast<float>(chunk + 1)), chunk);
  };
  for (const int chunk : {0, 1, 1}) EXPECT_TRUE(Absorbs(0, push(chunk)));
  EXPECT_EQ(Answer(0, push(2)).reply().chunk(), 2) << "no thread is free for it";
  for (const int chunk : {1, 0}) {
    EXPECT_TRUE(owner_->Tick(0).value().empty());
    std::thread(offloaded[chunk]).join();
    EXPECT_EQ(owner_->Tick(0).value().at(0).frame.reply().payload(), push(chunk).push().payload());
  }
}

TEST_F(SyncServerTest, AnOverdueShareOfAnEvaluationIsDealtAgainAmongTheOthers) {
  owner_ = SyncServer::Create(Parse<Job>("workers: 3"), plan_, 0).value();
  for (const int rank : {0, 1, 2}) EXPECT_TRUE(Absorbs(rank, Parse<WorkerFrame>("position {}")));
  const auto share = [](int index, int of, int examples) {
    return Control(absl::StrCat("eval_partial { seconds: 1 loss_sum: 3 share: ", index,
                                " shares: ", of, " examples: ", examples, " }"));
  };
  for (const int rank : {0, 2}) EXPECT_TRUE(Absorbs(rank, share(rank, 3, 4)));
  EXPECT_TRUE(owner_->Tick(2).value().empty());
  EXPECT_THAT(owner_->Tick(2.2).value().at(0).frame.control().eval_order().ranks(),
              testing::ElementsAre(0, 2));
  EXPECT_TRUE(Absorbs(0, share(0, 2, 6)));
  EXPECT_EQ(Answer(2, share(1, 2, 6)).control().eval_result().metrics().loss(), 0.5);
  EXPECT_ERROR(owner_->Receive(1, Control("eval_partial { seconds: 0 replica_hash: 2 }")),
               "the replicas differ");
}

TEST_F(SyncServerTest, TheOuterOptimizerIsNesterovsRule) {
  Job job = job_;
  MergeText("sync { outer { rate: 0.7 momentum: 0.9 } }", job);
  owner_ = SyncServer::Create(job, plan_, 0).value();
  double weight = 0;
  double velocity = 0;
  for (int round = 0; round < 5; ++round) {
    const auto mean = static_cast<float>(3 - round);
    for (const int rank : {0, 1}) EXPECT_TRUE(Absorbs(rank, PushOf(round, 1, {mean, 0})));
    Answer(2, PushOf(round, 1, {mean, 0}));
    velocity = 0.9 * velocity + mean;
    weight += 0.7 * (mean + 0.9 * velocity);
    EXPECT_NEAR(owner_->GlobalWeights(0)[0], weight, 1e-5);
  }
  for (const int rank : {0, 1}) EXPECT_TRUE(Absorbs(rank, PushOf(5, 0, {})));
  Answer(2, PushOf(5, 0, {}));
  EXPECT_NEAR(owner_->GlobalWeights(0)[0], weight, 1e-5) << "a round with no samples is no step";
}

TEST_F(SyncServerTest, AReplyIsAsSparseAsTheSparsestPushAndSaysHowLongEachWasHeld) {
  SyncServer::OutgoingFrames answer;
  for (const auto& [rank, kept] : {std::pair{0, 90}, {1, 40}, {2, 60}}) {
    WorkerFrame frame = PushOf(0, 1, {0, 0});
    frame.mutable_push()->set_kept(kept);
    answer = owner_->Receive(rank, frame, 10 + rank * rank).value();
  }
  EXPECT_EQ(answer.at(0).frame.reply().kept(), 40);
  EXPECT_THAT(answer.at(0).frame.reply().held_seconds(), testing::ElementsAre(4, 3, 0));
}

TEST_F(SyncServerTest, OnlyAWorkerOfThisGenerationIsAdmitted) {
  Plan next = plan_;
  next.set_generation(2);
  next.mutable_workers(1)->set_standing(Plan::Worker::VACANT);
  next.mutable_workers(2)->set_incarnation(7);
  ASSERT_OK(owner_->Regroup(next, 0));
  for (const char* open : {"", "generation: 2 rank: 1", "generation: 2 rank: 2",
                           "generation: 2 rank: 3", "generation: 2 owner: 'x'"}) {
    EXPECT_FALSE(owner_->Connect(Parse<Open>(open)).ok()) << open;
  }
  EXPECT_OK(owner_->Connect(Parse<Open>("generation: 2 rank: 2 incarnation: 7")));
}

TEST_F(SyncServerTest, AMalformedFrameChangesNothing) {
  EXPECT_TRUE(Absorbs(1, PushOf(0, 1, {1, 1})));
  EXPECT_TRUE(Absorbs(1, Control("eval_partial { shares: 3 }")));
  for (const WorkerFrame& frame :
       {WorkerFrame(), Parse<WorkerFrame>("open {}"),
        Parse<WorkerFrame>("reply { round: 9 samples: 1 }"), Control("eval_partial { rounds: 3 }"),
        Control("eval_partial { correct: 1 }"), Control(""), Control("report { samples: -1 }"),
        Control("decision { round: 9 samples: 1 }"), PushOf(1, 1, {1, 1}), PushOf(-1, 1, {1, 1}),
        PushOf(0, 1, {1, 1}, 1), PushOf(0, 1, {1, 1}, -1), PushOf(0, 1, {1}), PushOf(0, 0, {1, 1}),
        PushOf(0, -1, {}), PushOf(0, INT64_MAX, {1, 1}), PushOf(0, 1, {1, NAN}),
        PushOf(0, 1, {INFINITY, 1})}) {
    EXPECT_TRUE(absl::IsInvalidArgument(owner_->Receive(0, frame).status())) << frame.DebugString();
  }
  EXPECT_EQ(owner_->Status().waiting_for(), "a, c");
}

TEST_F(SyncServerTest, ASumThatOverflowsIsNotPublished) {
  EXPECT_TRUE(Absorbs(0, PushOf(0, 1, {3e38, 0})));
  EXPECT_TRUE(Absorbs(1, PushOf(0, 1, {3e38, 0})));
  EXPECT_ERROR(owner_->Receive(2, PushOf(0, 1, {3e38, 0})), "overflows in round 0");
  EXPECT_THAT(owner_->GlobalWeights(0), testing::ElementsAre(0, 0));
}

TEST_F(SyncServerTest, TheControllerCountsEachReportOnceAndEndsWhenAllHaveFinished) {
  const auto round = [&](int number, const char* last_report) {
    const auto report = [=](const char* text) {
      return Control(
          absl::StrCat("report { final_rounds: 1 examples: 10 round: ", number, " ", text, " }"));
    };
    EXPECT_TRUE(Absorbs(0, report("samples: 3 finished: true memo: 'm'")));
    EXPECT_TRUE(Absorbs(0, report("samples: 3 finished: true memo: 'm'")));
    EXPECT_TRUE(Absorbs(1, report("finished: true")));
    return Answer(2, report(last_report)).control().decision();
  };
  owner_->Order(Parse<CheckpointOrder>("number: 5"));
  const RoundDecision first = round(0, "samples: 1");
  EXPECT_THAT(first.samples(), testing::ElementsAre(3, 0, 1));
  EXPECT_EQ(first.examples(), 14);
  EXPECT_EQ(first.memos().at(0), "m");
  EXPECT_EQ(first.checkpoint(), 5);
  EXPECT_FALSE(first.has_last_round());

  owner_->Order(Parse<CheckpointOrder>("number: 6"));
  const RoundDecision second = round(1, "finished: true");
  EXPECT_EQ(second.last_round(), 2);
  EXPECT_EQ(second.checkpoint(), 0) << "a job that resumed there would skip its final round";
  EXPECT_FALSE(second.evaluate());
  EXPECT_TRUE(round(2, "").evaluate());
}

TEST_F(SyncServerTest, StopsTheJobAtTheEvaluationThatMeetsItsTarget) {
  for (const int round : {0, 1}) {
    const WorkerFrame report =
        Control(absl::StrCat("report { samples: 2 round: ", round, " examples: ", 6 * round, " }"));
    for (const int rank : {0, 1}) EXPECT_TRUE(Absorbs(rank, report));
    EXPECT_TRUE(Answer(2, report).control().decision().evaluate());
    const auto share = [&](int rank) {
      return Control(absl::StrCat("eval_partial { rounds: ", round + 1, " shares: 3 share: ", rank,
                                  " examples: 4 loss_sum: 2 correct: ", round + 2, " }"));
    };
    for (const int rank : {0, 1}) EXPECT_TRUE(Absorbs(rank, share(rank)));
    const EvalResult eval_result = Answer(2, share(2)).control().eval_result();
    EXPECT_EQ(eval_result.metrics().loss(), 0.5);
    EXPECT_EQ(eval_result.stop(), round == 1);
  }
}

TEST_F(SyncServerTest, ReplicasThatDifferAreAnError) {
  EXPECT_TRUE(Absorbs(0, Control("eval_partial { replica_hash: 1 }")));
  EXPECT_ERROR(owner_->Receive(1, Control("eval_partial { replica_hash: 2 }")),
               "the replicas differ: worker a has");
}

}  // namespace
}  // namespace tandem
