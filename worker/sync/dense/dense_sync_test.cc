#include "worker/sync/dense/dense_sync.h"

#include <deque>
#include <vector>

#include "kernels/cpu/cpu_device.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

// One worker with a model of two weights, whose test plays the owner and the Trainer.
class DenseSyncTest : public testing::Test {
 protected:
  void Join(const std::string& progress) { ASSERT_OK(rounds_.Join(Parse<Progress>(progress), {})); }
  void Evaluate() {
    ASSERT_EQ(rounds_.Next(), Action::kEvaluate);
    ASSERT_OK(sync_->Perform(Action::kEvaluate));
    rounds_.OnEvaluated(EvalPartial());
  }
  void TakeResult(const std::string& result) {
    ASSERT_OK(rounds_.Receive(0, Parse<OwnerFrame>("control { eval_result { " + result + " } }")));
    sync_->Observe(rounds_.Next());
  }
  absl::Span<const float> Best() const { return {state_.values(StateDict::kBest), 2}; }

  const std::unique_ptr<Device> device_ = NewCpuDevice(1);
  std::vector<float> weights_ = {1, 2};
  std::vector<float> gradient_ = {0, 0};
  std::vector<WorkerFrame> sent_;
  const SendFrame send_ = [this](StreamId, WorkerFrame frame) {
    sent_.push_back(std::move(frame));
  };
  RoundClient rounds_{Parse<Job>(R"(workers: 1 batch_size: 1 optimizer { sgd {} } push { raw {} }
                                    pull { raw {} } eval { keep_best: true })"),
                      Parse<Plan>(R"(layout { tensors { shape: 2 } } chunks { size: 2 } steps: 100
                                     workers {} owners {} schema { label { kind: NUMBER } })"),
                      0, send_};
  StateDict state_{&rounds_.plan(), 0, device_.get()};
  const std::unique_ptr<DenseSync> sync_ =
      DenseSync::Create({&rounds_, &state_, std::nullopt, send_}, device_.get(), weights_.data(),
                        gradient_.data(), /*overlaps_step=*/false)
          .value();
};

// Under BSP a donor's statistics may have moved on since its best model, within the same round.
TEST_F(DenseSyncTest, AJoinerKeepsTheBestModelThatItWasGiven) {
  const std::vector<float> given(Best().begin(), Best().end());
  ASSERT_NE(given, weights_);
  Join("rounds: 5 eval_result { rounds: 5 } best { rounds: 5 }");
  sync_->Observe(rounds_.Next());
  EXPECT_THAT(Best(), testing::ElementsAreArray(given));
}

TEST_F(DenseSyncTest, OnlyABetterEvaluationReplacesTheBestModel) {
  Join("rounds: 5 evaluate: true best { rounds: 5 metrics { loss: 3 rmse: 3 } }");
  Evaluate();
  TakeResult("rounds: 5 metrics { loss: 2 rmse: 2 }");
  EXPECT_THAT(Best(), testing::ElementsAre(1, 2));
  sync_->replica().global_weights()[0] = 9;
  sync_->Observe(rounds_.Next());
  EXPECT_THAT(Best(), testing::ElementsAre(1, 2));
}

TEST_F(DenseSyncTest, ARequestForTheOwnersHashIsRepeatedOnANewStreamUntilTheEvaluationEnds) {
  const auto requests_on_new_stream = [&] {
    sent_.clear();
    EXPECT_OK(sync_->Receive({Channel::kChunks, 0}, Parse<OwnerFrame>("opened {}")));
    return std::ranges::count(sent_, 5, &WorkerFrame::hash_request);
  };
  Join("rounds: 5 evaluate: true");
  Evaluate();
  EXPECT_EQ(requests_on_new_stream(), 1);
  TakeResult("rounds: 5");
  EXPECT_EQ(requests_on_new_stream(), 0);
}

TEST(SnapshotExchange, ADonorSendsAFewPiecesAtATimeAndOnlyWhatTheJoinerLacks) {
  constexpr int kChunks = 20;
  auto plan = Parse<Plan>("layout { tensors { shape: 20 } } workers {} workers {} owners {}");
  for (int offset = 0; offset < kChunks; ++offset)
    *plan.add_chunks() = Parse<Plan::Chunk>(absl::StrCat("size: 1 offset: ", offset));
  const std::unique_ptr<Device> device = NewCpuDevice(1);
  struct End {
    End(const Plan& plan, int rank, Device* device)
        : rounds(Job(), plan, rank, send), state(&rounds.plan(), rank, device) {
      state.Add({StateDict::kModel, weights.data(), StateDict::Scope::kReplicated});
    }
    std::vector<float> weights = std::vector<float>(kChunks, 1);
    std::deque<WorkerFrame> sent;
    SendFrame send = [this](StreamId /*stream*/, WorkerFrame frame) {
      if (!frame.has_control()) sent.push_back(std::move(frame));
    };
    RoundClient rounds;
    StateDict state;
    ResendBuffer replies;
    SnapshotExchange exchange{{&rounds, &state, std::nullopt, send}, &replies};
  };
  End donor(plan, 0, device.get());
  End joiner(plan, 1, device.get());
  donor.weights[3] = donor.weights[17] = 5;
  const std::vector<float> copied = donor.weights;

  ASSERT_OK(joiner.exchange.Ask());
  donor.exchange.OnRequest(joiner.sent.front().snapshot_request());
  ASSERT_OK(donor.exchange.Donate());
  std::ranges::fill(donor.weights, 9);
  size_t bytes = 0;
  for (; !joiner.rounds.has_model(); donor.sent.pop_front()) {
    ASSERT_THAT(donor.sent.size(), testing::AllOf(testing::Ge(1), testing::Le(8)));
    bytes += donor.sent.front().snapshot().arrays(0).size();
    ASSERT_OK(joiner.exchange.Take(donor.sent.front().snapshot()));
    donor.exchange.OnRequest(joiner.sent.back().snapshot_request());
  }
  EXPECT_EQ(joiner.weights, copied);
  EXPECT_EQ(bytes, 2 * sizeof(float));
}

}  // namespace
}  // namespace tandem
