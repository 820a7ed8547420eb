#include "common/table/table.h"

#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <random>

#include "tests/support/expect.h"

namespace tandem {
namespace {

using Floats = std::vector<float>;
using Keys = std::vector<uint64_t>;
constexpr int kWidth = 3;

Table NewTable(const std::string& config, const std::string& job = "") {
  return Table::Create(Parse<Job>("table { staleness: 0 " + config + " } " + job),
                       Parse<Layout::Table>("width: 3 zeros: 1 init_deviation: 0.5"), 100)
      .value();
}

Floats Read(const Table& table, const Keys& keys, bool training = false) {
  Floats rows(keys.size() * kWidth);
  table.Read(keys, training, rows.data());
  return rows;
}

void Touch(Table& table, const Keys& keys) {
  table.Update(keys, Floats(keys.size() * kWidth, 1).data(), 0);
}

Keys Range(uint64_t first, size_t count) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

TEST(Table, ARowComesFromTheSeedAndItsKeyAtItsFirstUpdate) {
  Table table = NewTable("sgd {} learning_rate: 0.25");
  const Floats first = Read(table, {UINT64_MAX}, /*training=*/true);
  EXPECT_EQ(first[0], 0);
  EXPECT_NE(first[1], first[2]);
  EXPECT_NE(Read(table, {0}, true), first);
  EXPECT_NE(Read(NewTable("", "seed: 2"), {UINT64_MAX}, true), first);
  EXPECT_EQ(Read(table, {UINT64_MAX}), Floats(3));
  EXPECT_EQ(table.Status().rows(), 0);
  Touch(table, {0, UINT64_MAX});
  EXPECT_THAT(Read(table, {UINT64_MAX}),
              testing::ElementsAre(-0.25, first[1] - 0.25F, first[2] - 0.25F));
}

// Each rule is written for one value, as its paper has it. `mean_square` is of the row's gradient.
TEST(Table, OptimizersFollowTheirRules) {
  struct State {
    double w, a = 0, b = 0;
  };
  using Rule = std::function<void(State&, double g, double mean_square, int t)>;
  const std::map<std::string, Rule> rules = {
      {"sgd {}", [](State& s, double g, double, int) { s.w -= 0.1 * g; }},
      {"adagrad { initial: 0.5 }",
       [](State& s, double g, double, int) { s.w -= 0.1 * g / std::sqrt(0.5 + (s.a += g * g)); }},
      {"adagrad { shared: true }",
       [](State& s, double g, double square, int) { s.w -= 0.1 * g / std::sqrt(s.a += square); }},
      {"adam {}",
       [](State& s, double g, double, int t) {
         s.a = 0.9 * s.a + 0.1 * g;
         s.b = 0.999 * s.b + 0.001 * g * g;
         s.w -= 0.1 * s.a / (1 - std::pow(0.9, t)) /
                (std::sqrt(s.b / (1 - std::pow(0.999, t))) + 1e-8);
       }},
      {"ftrl { beta: 1 l1: 0.8 l2: 0.3 }", [](State& s, double g, double, int t) {
         if (t == 1) s.a = -s.w / 0.1;
         s.a += g - (std::sqrt(s.b + g * g) - std::sqrt(s.b)) / 0.1 * s.w;
         s.b += g * g;
         s.w = std::abs(s.a) <= 0.8
                   ? 0
                   : -(s.a - std::copysign(0.8, s.a)) / ((1 + std::sqrt(s.b)) / 0.1 + 0.3);
       }}};
  for (const auto& [config, rule] : rules) {
    Table table = NewTable(config + " learning_rate: 0.1");
    std::vector<State> expected;
    for (const float value : Read(table, {7}, true)) expected.push_back({value});
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (int t = 1; t <= 30; ++t) {
      const Floats g = {normal(random), normal(random), normal(random)};
      table.Update({7}, g.data(), 0);
      Touch(table, {8});
      for (int i = 0; i < kWidth; ++i) {
        rule(expected[i], g[i], std::inner_product(g.begin(), g.end(), g.begin(), 0.0) / kWidth, t);
        EXPECT_NEAR(Read(table, {7})[i], expected[i].w, 1e-5) << config << " at step " << t;
      }
    }
  }
}

TEST(Table, ItsRateFollowsTheJobsSchedule) {
  Table table =
      NewTable("sgd {} learning_rate: 2", "optimizer { learning_rate: 9 warmup_steps: 8 }");
  table.Update({1}, Floats(3, 1).data(), 1);
  EXPECT_EQ(Read(table, {1})[0], -0.5);
}

TEST(Table, AStepIsDampedByTheUpdatesThatItsGradientMayHaveMissed) {
  Table table = NewTable("sgd {} learning_rate: 1 staleness: 3");
  for (int tick = 0; tick < 5; ++tick) Touch(table, tick % 4 == 0 ? Keys{1, 2} : Keys{1});
  EXPECT_FLOAT_EQ(Read(table, {1})[0], -(1 + 1 / std::sqrt(2.0) + 1 / std::sqrt(3.0) + 0.5 + 0.5));
  EXPECT_EQ(Read(table, {2})[0], -2);
}

TEST(Table, WhereEachPushIsAnUpdateTheDampingCountsThoseOfAllWorkers) {
  const Job job = Parse<Job>("table { sgd {} learning_rate: 1 staleness: 1 }");
  Table table = Table::Create(job, Parse<Layout::Table>("width: 3 zeros: 1"), 100,
                              {std::make_shared<TableMemory>(job, kWidth), 1, 3})
                    .value();
  for (int push = 0; push < 5; ++push) Touch(table, {1});
  EXPECT_FLOAT_EQ(Read(table, {1})[0], -(1 + 1 / std::sqrt(2.0) + 1 / std::sqrt(3.0) + 0.5 + 0.5));
}

TEST(Table, AKeyIsAdmittedByItsCount) {
  Table table = NewTable("admit_after: 3 memory_mb: 64");
  Touch(table, Range(0, 1000));
  Touch(table, Range(0, 1000));
  EXPECT_EQ(table.Status().rows(), 0);
  EXPECT_EQ(Read(table, {5}, true), Floats(3));
  Touch(table, Range(900, 1000));
  EXPECT_EQ(table.Status().rows(), 100);
}

TEST(Table, AtItsLimitItEvictsTheRowsThatAreNotInUse) {
  Table table = NewTable("sgd {} learning_rate: 1 memory_mb: 1 when_full: EVICT");
  for (int step = 0; step < 100; ++step) {
    Touch(table, Range(0, 500));
    Touch(table, Range(1000 + 2000 * step, 2000));
    ASSERT_LE(table.Status().bytes(), 1 << 20);
  }
  EXPECT_GT(table.Status().rows(), 30000);
  EXPECT_EQ(table.Status().rows() + table.Status().evicted(), 200500);
  for (const uint64_t key : Range(0, 500)) ASSERT_EQ(Read(table, {key})[0], -100);
  EXPECT_EQ(Read(table, {1000})[0], 0);
  EXPECT_EQ(Read(table, {200999})[0], -1);
}

TEST(Table, OrItRefusesNewKeys) {
  Table table = NewTable("sgd {} learning_rate: 1 memory_mb: 1 when_full: REFUSE");
  Touch(table, Range(0, 50000));
  EXPECT_EQ(table.Status().rows() + table.Status().refused(), 50000);
  Touch(table, {0, 49999});
  EXPECT_EQ(Read(table, {0})[0], -2);
  EXPECT_EQ(Read(table, {49999}, true), Floats(3));
  EXPECT_ERROR(table.Load(49999, Floats(3).data(), true), "raise table.memory_mb");
  EXPECT_ERROR(table.Load(0, Floats(3).data(), true), "has two rows");
}

TEST(Table, ASnapshotIsOfOneMomentWhileRowsChangeComeAndGo) {
  Table table = NewTable("sgd {} memory_mb: 12 when_full: EVICT");
  Touch(table, Range(0, 350000));
  const Floats before = Read(table, Range(0, 350000));
  const int snapshot = table.store().BeginSnapshot(kWidth);
  Floats seen(before.size());
  size_t rows = 0;
  for (uint64_t turn = 0; true; ++turn) {
    Touch(table, Range(turn * 170000 % 300000, 40000));
    Touch(table, Range(400000 + turn * 40000, 40000));
    const RowBlock block = table.store().ReadSnapshot(snapshot);
    if (block.keys.empty()) break;
    rows += block.keys.size();
    for (size_t i = 0; i < block.keys.size(); ++i)
      std::copy_n(&block.values[i * kWidth], kWidth, &seen.at(block.keys[i] * kWidth));
  }
  EXPECT_GT(table.Status().evicted(), 0);
  EXPECT_EQ(rows, 350000);
  EXPECT_TRUE(seen == before);
}

}  // namespace
}  // namespace tandem
