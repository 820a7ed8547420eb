// Learning from clicks, and `predict --top` and `--keep`, with real processes.

#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "absl/strings/str_split.h"
#include "common/checkpoint/safetensors.h"
#include "common/placement/plan.h"
#include "kernels/ops/portable.h"
#include "tests/support/expect.h"
#include "tests/support/programs.h"
#include "worker/data/load_data.h"
#include "worker/data/order.h"

namespace tandem {
namespace {

using testing::HasSubstr;
using testing::MatchesRegex;

constexpr int kUsers = 60;
constexpr int kGroups = 5;

// Without its header. No cell may have a comma.
std::vector<Words> CellsOf(const std::string& csv) {
  std::vector<Words> rows;
  for (const std::string_view line : absl::StrSplit(csv, '\n', absl::SkipEmpty()))
    rows.push_back(absl::StrSplit(line, ','));
  if (!rows.empty()) rows.erase(rows.begin());
  return rows;
}

class Ranking : public testing::Test {
 protected:
  // Each user clicks 10 of the 12 items of one group. The last two are the test.
  Ranking() {
    std::mt19937 random(1);
    std::string all = "when,product,customer\n";
    std::string early = "customer,product\n";
    std::string late = early;
    for (int user = 0; user < kUsers; ++user) {
      const std::string name = absl::StrCat("00", user);
      std::vector<int> items = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
      std::ranges::shuffle(items, random);
      for (int time = 9; time >= 0; --time) {
        const std::string item = absl::StrCat("G", user % kGroups, "-", items[time]);
        absl::StrAppend(&all, time, ",", item, ",", name, "\n");
        absl::StrAppend(time < 8 ? &early : &late, name, ",", item, "\n");
        (time < 8 ? seen_ : relevant_)[name].insert(item);
      }
    }
    WriteTestFile("all.csv", all);
    WriteTestFile("early.csv", early);
    WriteTestFile("late.csv", late);
  }

  static Finished TryRun(const std::string& dir, const Words& sets, int servers = 2) {
    Words words = {"run",       std::filesystem::absolute("configs/jobs/ranking.txtpb"),
                   "--dir",     dir,
                   "--report",  "report.json",
                   "--device",  "cpu",
                   "--threads", "1",
                   "--servers", absl::StrCat(servers)};
    for (const Words& some : {Words{"data={train:'all.csv' time:'when' holdout_items:2}",
                                    "batch_size=16", "model.ranking.machine.factors=8"},
                              sets}) {
      for (const std::string& set : some) words.insert(words.end(), {"--set", set});
    }
    return Tandem(words);
  }
  static nlohmann::json Run(const std::string& dir, const Words& sets, int servers = 2) {
    const Finished run = TryRun(dir, sets, servers);
    EXPECT_EQ(run.status, 0) << run.err;
    return ReadJson(TestDir() / "report.json");
  }

  std::map<std::string, std::set<std::string>> seen_;
  std::map<std::string, std::set<std::string>> relevant_;
};

TEST_F(Ranking, ItLearnsAndItsMetricsAreThoseOfItsPredictions) {
  const nlohmann::json report = Run("out", {"workers=3", "eval.top=3", "table.pull={raw{}}"});
  EXPECT_FALSE(report.contains("warning") && !report["warning"].get<std::string>().empty())
      << report["warning"];
  const Finished best = Tandem({"predict", "out", "late.csv", "--top", "3", "--seen", "early.csv"});
  EXPECT_THAT(best.out, testing::StartsWith("customer,rank,product,score\n000,1,G0-"));
  const std::vector<Words> rows = CellsOf(best.out);
  ASSERT_EQ(rows.size(), 3 * kUsers) << best.err;
  double recall = 0;
  double ndcg = 0;
  for (const Words& row : rows) {
    EXPECT_FALSE(seen_.at(row[0]).contains(row[2]));
    if (!relevant_.at(row[0]).contains(row[2])) continue;
    recall += 0.5 / kUsers;
    ndcg += 1 / std::log2(std::stoi(row[1]) + 1) / (1 + 1 / std::log2(3)) / kUsers;
  }
  // Four items of a user's group are unseen, so the most to expect is 3/4, and by chance 3/52.
  EXPECT_GT(recall, 0.55);
  const nlohmann::json again = nlohmann::json::parse(
      Tandem({"eval", "out", "late.csv", "--top", "3", "--seen", "early.csv", "--json"}).out);
  for (const nlohmann::json& metrics : {report["metrics"], again}) {
    EXPECT_NEAR(metrics["recall"].get<double>(), recall, 1e-9);
    EXPECT_NEAR(metrics["ndcg"].get<double>(), ndcg, 1e-9);
    EXPECT_EQ(metrics["top"], 3);
  }
  EXPECT_THAT(Tandem({"eval", "out", "late.csv"}).err, HasSubstr("with --seen FILE"));

  // By default all that is in the training file is left out. A new user gets every item.
  WriteTestFile("users.csv", "mail,customer\n\"a,b\",001\n=c,new\nd,001\n");
  const Finished all = Tandem({"predict", "out", "users.csv", "--top", "99", "--keep", "mail"});
  EXPECT_THAT(all.out, MatchesRegex("mail,customer,rank,product,score\n"
                                    "(\"a,b\",001,[^\n]*\n){50}('=c,new,[^\n]*\n){60}"));
  EXPECT_THAT(all.err, HasSubstr("1 of the 2 users have no row"));

  WriteTestFile("ids.csv", "customer\nauth0|1\nauth0|2\n");
  EXPECT_THAT(Tandem({"predict", "out", "ids.csv", "--top", "1"}).out,
              MatchesRegex("customer,rank,product,score\n(auth0[|][12],1,G[^\n]*\n){2}"));

  // A header that is not the training data's is never taken for a user.
  WriteTestFile("other.csv", "User_ID\nauth0|1\nauth0|2\n");
  EXPECT_THAT(Tandem({"predict", "out", "other.csv", "--top", "1"}).out,
              testing::Not(HasSubstr("User_ID,1,")));

  std::filesystem::remove(TestDir() / "all.csv");
  const Finished lost = Tandem({"predict", "out", "users.csv"});
  EXPECT_EQ(lost.status, 2);
  EXPECT_THAT(lost.err, testing::AllOf(HasSubstr("all.csv"), HasSubstr("--seen FILE")));
  EXPECT_EQ(CellsOf(Tandem({"predict", "out", "users.csv", "--seen", ""}).out).size(), 20);
}

using Rows = std::map<uint64_t, std::vector<double>>;

Rows RowsOfModel(const std::string& dir) {
  Rows rows;
  EXPECT_OK(SafetensorsFile::Open(TestDir() / dir / "model.safetensors")
                ->ReadTable(9, [&](const RowBlock& block) {
                  for (size_t i = 0; i < block.keys.size(); ++i)
                    rows[block.keys[i]].assign(&block.values[9 * i], &block.values[9 * i] + 9);
                  return absl::OkStatus();
                }));
  return rows;
}

TEST_F(Ranking, AStepOfAllWorkersFollowsTheGradientOfTheSampledSoftmaxOnAnyShards) {
  constexpr int kExamples = 32;
  constexpr int kCandidates = 9;
  constexpr double kL2 = 0.3;
  const auto run = [](const char* dir, int steps, int servers) {
    Run(dir,
        {"sync={bsp{}}", "optimizer={sgd{}}", "table={sgd{} learning_rate:1}",
         "model.ranking={negatives:8 machine{factors:8 l2:0.3 init_deviation:0.5}}",
         absl::StrCat("stop={steps:", steps, "}")},
        servers);
    return RowsOfModel(dir);
  };
  const Rows before = run("before", 20, 1);
  const Rows after = run("after", 21, 3);

  const Job job = Parse<Job>(
      "model { ranking { negatives: 8 } } data { train: 'all.csv' time: 'when' holdout_items: 2 }");
  const JobData data = LoadData(job, TestDir()).value();
  const uint64_t seed = SeedFor(job, Draw::kExampleOrder);
  Rows expected = before;
  Example example;
  for (int at = 20 * kExamples; at < 21 * kExamples; ++at) {
    ASSERT_OK(data.train->Read(ExampleAt(at, data.train->size(), seed), ops::SubSeed(~seed, at),
                               example));
    const std::vector<double>& user = before.at(example.keys[0]);
    std::vector<double> weights;
    double sum = 0;
    for (int j = 0; j < kCandidates; ++j) {
      const std::vector<double>& item = before.at(example.keys[2 * j + 1]);
      sum += weights.emplace_back(
          std::exp(std::inner_product(user.begin() + 1, user.end(), item.begin() + 1, item[0])));
    }
    for (int j = 0; j < kCandidates; ++j) {
      const std::vector<double>& item = before.at(example.keys[2 * j + 1]);
      const double slope = weights[j] / sum - (j == 0 ? 1 : 0);
      for (int k = 0; k < 9; ++k) {
        expected[example.keys[0]][k] -=
            (slope * (k == 0 ? 0 : item[k]) + kL2 / kCandidates * user[k]) / kExamples;
        expected[example.keys[2 * j + 1]][k] -=
            (slope * (k == 0 ? 1 : user[k]) + kL2 / kCandidates * item[k]) / kExamples;
      }
    }
  }
  ASSERT_EQ(after.size(), expected.size());
  for (const auto& [key, row] : expected)
    EXPECT_THAT(after.at(key), testing::Pointwise(testing::DoubleNear(1e-6), row));
}

TEST_F(Ranking, TheTargetIsARecall) {
  const Finished run = TryRun("out", {"stop={steps:100000 target:0.9}", "eval.every_steps=50"});
  EXPECT_THAT(run.out + run.err, HasSubstr("NDCG@10"));
  const nlohmann::json report = ReadJson(TestDir() / "report.json");
  EXPECT_GE(report["metrics"]["recall"], 0.9);
  EXPECT_LT(report["steps"], 100000);
}

TEST_F(Ranking, InspectShowsHowClicksAreRead) {
  const Finished shown = Tandem({"data", "inspect", "all.csv", "--json", "--set",
                                 "model={ranking{}}", "--set", "data.time=when"});
  ASSERT_EQ(shown.status, 0) << shown.err;
  EXPECT_THAT(shown.err, HasSubstr(R"(the user is column "customer", the item is "product")"));
  const nlohmann::json summary = nlohmann::json::parse(shown.out);
  EXPECT_EQ(summary["rows"], 10 * kUsers);
  EXPECT_FALSE(summary.contains("label"));
}

TEST_F(Ranking, WhatCannotWorkIsRefused) {
  for (const auto& [set, error] :
       {std::pair{"data.label=when", "takes every row for a click"},
        {"data.partitioned=true", "all of a user's clicks"},
        {"data.split=GLOBAL", "is for split: PER_USER"},
        {"stop.target=30", "must be at most 1"},
        {"model={matrix_factorization{}}", "is only for model.ranking"}}) {
    const Finished run = TryRun("out", {set});
    EXPECT_EQ(run.status, 2);
    EXPECT_THAT(run.err, HasSubstr(error));
  }
}

// Trains on rows.csv, and leaves the model in a folder that is named after the label.
void Train(const std::string& label, const std::string& model) {
  WriteTestFile("job.txtpb", absl::StrCat("model { ", model, " } stop { steps: 200 } ",
                                          "optimizer { learning_rate: 0.05 } data { label: '",
                                          label, "' train: 'rows.csv' ignore: 'id' }"));
  const Finished run = Tandem({"run", "job.txtpb", "--dir", label, "--device", "cpu"});
  ASSERT_EQ(run.status, 0) << run.err;
}

TEST(Predict, KeepCopiesColumnsAsWrittenAndTopGivesTheBestClasses) {
  std::string rows = "id,x,size\n";
  for (int i = 0; i < 90; ++i)
    absl::StrAppend(&rows, i, ",", i, ".5,", i < 30 ? "S" : (i < 60 ? "M" : "L"), "\n");
  WriteTestFile("rows.csv", rows);
  WriteTestFile("new.csv", "prediction,x,size,id\n\"a \"\"b\"\"\",1.50,S,007\n,88,L,NA\n");
  Train("size", "linear {}");
  EXPECT_THAT(Tandem({"predict", "--keep", "id", "size", "new.csv", "--keep", "2", "--keep",
                      "prediction", "--top", "2"})
                  .out,
              MatchesRegex("id,x,input_prediction,prediction,probability,prediction2,probability2\n"
                           "007,1.50,\"a \"\"b\"\"\",S,[^,]*,M,[^,]*\nNA,88,,L,[^,]*,M,[^,]*\n"));
  // The columns for each class are in the order L, M, S.
  const std::vector<Words> all =
      CellsOf(Tandem({"predict", "size", "new.csv", "--top", "9", "--probabilities"}).out);
  ASSERT_EQ(all.size(), 2);
  ASSERT_EQ(all[0].size(), 9);
  EXPECT_THAT(absl::MakeSpan(all[0]).first(6),
              testing::ElementsAre("S", all[0][8], "M", all[0][7], "L", all[0][6]));
  EXPECT_THAT(Tandem({"predict", "size", "new.csv", "--keep", "name"}).err,
              HasSubstr(R"(--keep is "name", but the columns are "prediction", "x")"));

  Train("x", "sparse_linear {}");
  EXPECT_THAT(Tandem({"predict", "x", "new.csv", "--keep", "id"}).out,
              MatchesRegex("id,prediction\n007,[0-9.]*\nNA,[0-9.]*\n"));
  EXPECT_THAT(Tandem({"predict", "x", "new.csv", "--top", "2"}).err,
              HasSubstr("this model predicts a number"));
}

}  // namespace
}  // namespace tandem
