// Programs that use the C API, each on a thread of this process, so that the sanitizers see them.
#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <ranges>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"
#include "worker/external/tandem.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Settings = std::vector<std::pair<std::string, std::string>>;

constexpr int64_t kSize = 8;
constexpr float kRate = 0.125F;
using Weights = std::array<float, kSize>;

// The point that the worker of that rank pulls the weights towards.
float Target(int rank, int index) { return static_cast<float>((rank + 1) * (index - 3)); }

// A program that takes SGD steps on half the squared distance to its target.
class Guest {
 public:
  Guest(const std::string& coordinator, int rank, const Settings& settings) : rank_(rank) {
    Settings all = {
        {"coordinator", coordinator}, {"job.name", "point"}, {"rank", absl::StrCat(rank)}};
    all.insert(all.end(), settings.begin(), settings.end());
    for (const auto& [path, value] : all) Check(tandem_set(session(), path.c_str(), value.c_str()));
    Check(tandem_register(session(), "x", &kSize, 1, TANDEM_PARAMETER));
    Check(tandem_connect(session(), weights.data(), gradient_.data(), 0));
  }

  // Trains while `has_batch` holds. Returns the error that ended it, or "done" or "stopped".
  std::string Train(const std::function<bool()>& has_batch) {
    for (tandem_action action = TANDEM_FLUSH;;) {
      const tandem_code code = tandem_step(session(), &action);
      if (code == TANDEM_AGAIN) continue;
      if (code != TANDEM_OK) return tandem_error(session());
      if (action == TANDEM_DONE) return "done";
      if (action == TANDEM_STOPPED) return "stopped";
      if (action == TANDEM_COMPUTE && !has_batch()) {
        Check(tandem_finish(session()));
        continue;
      }
      on_action(action);
      for (int i = 0; i < kSize; ++i) {
        if (action == TANDEM_COMPUTE) gradient_[i] = weights[i] - Target(rank_, i);
        if (action == TANDEM_APPLY) weights[i] -= kRate * gradient_[i];
      }
      if (action == TANDEM_APPLY) ++steps;
    }
  }
  std::string TrainFor(int count) {
    return Train([&] { return steps < count; });
  }

  // Makes a call until it no longer asks to be made again, and expects it to succeed.
  void Call(const std::function<tandem_code()>& call) const {
    tandem_code code = TANDEM_AGAIN;
    while (code == TANDEM_AGAIN) code = call();
    Check(code);
  }
  void Check(tandem_code code) const { EXPECT_EQ(code, TANDEM_OK) << tandem_error(session()); }

  // What a call such as tandem_get_state gives, with `arguments` before its last two.
  template <typename Getter, typename... Arguments>
  std::string Get(Getter getter, Arguments... arguments) const {
    const void* bytes = nullptr;
    size_t size = 0;
    Check(getter(session(), arguments..., &bytes, &size));
    return size == 0 ? "" : std::string(static_cast<const char*>(bytes), size);
  }

  tandem_session* session() const { return session_.get(); }

  Weights weights{};
  std::atomic<int> steps = 0;
  std::function<void(tandem_action)> on_action = [](tandem_action) {};

 private:
  const int rank_;
  Weights gradient_{};
  const std::unique_ptr<tandem_session, decltype(&tandem_close)> session_{tandem_new(),
                                                                          tandem_close};
};

class CApiTest : public ClusterTest {
 protected:
  void SetUp() override {
    StartCoordinator();
    StartShard();
  }
};

TEST_F(CApiTest, BspEqualsOneProcessOnTheMeanGradientAndBringsEachMemoToAll) {
  constexpr int kSteps = 20;
  Weights expected{};
  for (int step = 0; step < kSteps; ++step) {
    for (int i = 0; i < kSize; ++i) {
      expected[i] -= kRate * (expected[i] - (Target(0, i) + Target(1, i)) / 2);
    }
  }

  const auto train = [&](int rank) {
    Guest guest(address_, rank, {{"job.workers", "2"}, {"job.sync", "{bsp{}}"}});
    guest.on_action = [&](tandem_action action) {
      const int step = guest.steps;
      if (action == TANDEM_COMPUTE) {
        const std::string memo =
            absl::StrCat(tandem_count(guest.session(), TANDEM_TURN), "@", step);
        guest.Check(tandem_put_memo(guest.session(), memo.data(), memo.size()));
      } else if (action == TANDEM_APPLY) {
        ASSERT_EQ(tandem_count(guest.session(), TANDEM_MEMOS), 2);
        for (const size_t turn : {0, 1}) {
          EXPECT_EQ(guest.Get(tandem_get_memo, turn), absl::StrCat(turn, "@", step));
        }
      }
    };
    EXPECT_EQ(guest.TrainFor(kSteps), "done");
    EXPECT_THAT(guest.weights, testing::Pointwise(testing::FloatNear(1e-5), expected));
  };
  const std::jthread other(train, 1);
  train(0);
}

TEST_F(CApiTest, EachLeasedBatchIsUsedOnceThoughAWorkerFinishesWithSomeInHand) {
  constexpr int64_t kBatches = 300;
  const Settings settings = {{"job.workers", "2"}};
  const auto lease = [](Guest& guest) {
    int64_t batch = -1;
    guest.Call([&] { return tandem_lease_batch(guest.session(), 0, kBatches, kBatches, &batch); });
    return batch;
  };
  // The worker that stops after 5 batches has leased a sixth. The other steps on without
  // a batch until that one is back.
  const auto train = [&](int rank, std::vector<int64_t>& used,
                         const std::function<bool(bool)>& go_on) {
    Guest guest(address_, rank, settings);
    int64_t batch = -1;
    guest.on_action = [&](tandem_action action) {
      if (action != TANDEM_APPLY || batch < 0) return;
      guest.Check(tandem_use_batches(guest.session(), batch, batch + 1));
      used.push_back(batch);
    };
    EXPECT_EQ(guest.Train([&] {
      batch = lease(guest);
      return go_on(/*has_batch=*/batch >= 0);
    }),
              "done");
  };
  std::vector<int64_t> few;
  std::vector<int64_t> rest;
  std::atomic<size_t> used_by_other = 0;
  std::jthread other(train, 1, std::ref(few),
                     [&](bool has_batch) { return (used_by_other = few.size()) < 5 && has_batch; });
  train(0, rest, [&](bool /*has_batch*/) { return rest.size() + used_by_other < kBatches; });
  other.join();
  rest.insert(rest.end(), few.begin(), few.end());
  std::ranges::sort(rest);
  EXPECT_TRUE(std::ranges::equal(rest, std::views::iota(int64_t{0}, kBatches)));
}

TEST_F(CApiTest, AJoinerGetsTheStateOfAWorkerAndEndsWithTheSameWeights) {
  const Settings settings = {{"job.workers", "1"}, {"job.sync", "{losp{max_steps:4}}"}};
  Guest first(address_, 0, settings);
  first.on_action = [&](tandem_action action) {
    if (action == TANDEM_GIVE_STATE) first.Check(tandem_put_state(first.session(), "moments", 7));
  };
  std::atomic<bool> joiner_has_stepped = false;
  std::jthread training(
      [&] { EXPECT_EQ(first.Train([&] { return !joiner_has_stepped; }), "done"); });
  EXPECT_TRUE(Eventually([&] { return first.steps > 20; }));

  Guest joiner(address_, 1, settings);
  std::vector<std::string> taken;
  joiner.on_action = [&](tandem_action action) {
    if (action == TANDEM_TAKE_STATE) taken.push_back(joiner.Get(tandem_get_state));
    joiner_has_stepped = joiner.steps > 10;
  };
  EXPECT_EQ(joiner.TrainFor(20), "done");
  joiner_has_stepped = true;
  training.join();
  EXPECT_THAT(taken, ElementsAre("moments"));
  EXPECT_EQ(joiner.weights, first.weights);
}

TEST_F(CApiTest, AJobStoppedFromAnotherThreadResumesWithItsStepsAndItsOwnState) {
  const Settings settings = {{"job.workers", "1"}, {"job.sync", "{bsp{}}"}};
  Weights weights_at_stop{};
  int steps_at_stop = 0;
  {
    Guest guest(address_, 0, settings);
    guest.on_action = [&](tandem_action action) {
      if (action != TANDEM_GIVE_STATE) return;
      const std::string position = absl::StrCat(guest.steps.load());
      guest.Check(tandem_put_extra_state(guest.session(), TANDEM_OWN_STATE, position.data(),
                                         position.size()));
    };
    const std::jthread stopper([&] {
      EXPECT_TRUE(Eventually([&] { return guest.steps > 5; }));
      EXPECT_EQ(tandem_stop(guest.session()), TANDEM_OK);
    });
    ASSERT_EQ(guest.Train([] { return true; }), "stopped");
    weights_at_stop = guest.weights;
    steps_at_stop = guest.steps;
  }

  Guest resumed(address_, 0, settings);
  std::vector<std::string> taken;
  resumed.on_action = [&](tandem_action action) {
    if (action != TANDEM_TAKE_STATE) return;
    taken.push_back(resumed.Get(tandem_get_extra_state, TANDEM_OWN_STATE));
    EXPECT_EQ(tandem_count(resumed.session(), TANDEM_FROM_CHECKPOINT), 1);
    EXPECT_EQ(tandem_count(resumed.session(), TANDEM_JOB_STEPS), steps_at_stop);
    EXPECT_EQ(resumed.weights, weights_at_stop);
  };
  EXPECT_EQ(resumed.TrainFor(3), "done");
  EXPECT_THAT(taken, ElementsAre(absl::StrCat(steps_at_stop)));
}

TEST_F(CApiTest, RowsThatArePulledShowEveryEarlierPush) {
  Guest guest(address_, 0,
              {{"job.workers", "1"},
               {"job.sync", "{bsp{}}"},
               {"job.model.guest", "{table_width:1 table_deviation:0}"},
               {"job.table", "{sgd{} learning_rate:0.5}"}});
  constexpr std::array<uint64_t, 2> kKeys = {7, 1000000007};
  constexpr std::array<float, 2> kGradient = {1, -4};
  guest.on_action = [&](tandem_action action) {
    if (action != TANDEM_COMPUTE) return;
    std::array<float, 2> rows{};
    guest.Call([&] { return tandem_pull_rows(guest.session(), kKeys.data(), 2, rows.data()); });
    const auto steps = static_cast<float>(guest.steps);
    EXPECT_THAT(rows, ElementsAre(-0.5F * steps, 2 * steps));
    guest.Call(
        [&] { return tandem_push_rows(guest.session(), kKeys.data(), 2, kGradient.data()); });
  };
  EXPECT_EQ(guest.TrainFor(6), "done");
}

TEST_F(CApiTest, ARejectedModelFailsTheJobWithTheReason) {
  Guest guest(address_, 0, {{"job.workers", "1"}});
  guest.on_action = [&](tandem_action action) {
    if (action == TANDEM_GIVE_LAST_MEMO) guest.Check(tandem_put_memo(guest.session(), "mask", 4));
    if (action != TANDEM_AMEND) return;
    EXPECT_EQ(guest.Get(tandem_get_memo, size_t{0}), "mask");
    guest.Check(tandem_reject(guest.session(), "the masks differ"));
  };
  EXPECT_THAT(guest.TrainFor(5), HasSubstr("the masks differ"));
  const JobStatus status = AwaitEnd(tandem_job_id(guest.session()));
  EXPECT_EQ(status.state(), JobStatus::FAILED);
}

TEST(CApi, ACallOutOfOrderIsRefused) {
  const std::unique_ptr<tandem_session, decltype(&tandem_close)> session(tandem_new(),
                                                                         tandem_close);
  tandem_action action = TANDEM_FLUSH;
  EXPECT_EQ(tandem_step(session.get(), &action), TANDEM_BAD_INPUT);
  EXPECT_THAT(tandem_error(session.get()), HasSubstr("tandem_connect"));
  EXPECT_EQ(tandem_finish(session.get()), TANDEM_BAD_INPUT);
  EXPECT_EQ(tandem_set(session.get(), "job.wrokers", "2"), TANDEM_BAD_INPUT);
  EXPECT_THAT(tandem_error(session.get()), HasSubstr("wrokers"));
}

}  // namespace
}  // namespace tandem
