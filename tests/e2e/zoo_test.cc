// From a user's file to predictions, with the shipped jobs and real processes.

#include <cmath>
#include <random>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tests/support/expect.h"
#include "tests/support/programs.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using nlohmann::json;
using testing::HasSubstr;

Finished RunShipped(const std::string& job, const Words& sets, const std::string& dir = "out") {
  Words words = {"run",       std::filesystem::absolute("configs/jobs/" + job + ".txtpb"),
                 "--dir",     dir,
                 "--report",  "report.json",
                 "--device",  "cpu",
                 "--threads", "1"};
  for (const std::string& set : sets) words.insert(words.end(), {"--set", set});
  return Tandem(words);
}

json Train(const std::string& job, const Words& sets, const std::string& dir = "out") {
  const Finished run = RunShipped(job, sets, dir);
  EXPECT_EQ(run.status, 0) << run.err;
  return ReadJson(TestDir() / "report.json");
}

std::string Output(const Words& words) {
  const Finished command = Tandem(words);
  EXPECT_EQ(command.status, 0) << command.err;
  return command.out;
}

std::vector<std::string> Lines(const std::string& text) {
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

void ExpectEvalToRepeat(const json& report, const std::string& file) {
  const json metrics = json::parse(Output({"eval", "out", file, "--json", "--device", "cpu"}));
  EXPECT_NEAR(metrics["loss"], report["metrics"]["loss"], 1e-5);
  EXPECT_EQ(metrics.value("accuracy", 0.0), report["metrics"].value("accuracy", 0.0));
}

// price = 1000 + 50 area + 200 if the town is Ely, with areas far from zero.
std::string Houses(int rows, int seed, const char* other_town = "Rye") {
  std::mt19937 random(seed);
  std::string text = "area,town,price\n";
  for (int i = 0; i < rows; ++i) {
    const auto area = 5000 + random() % 100;
    absl::StrAppend(&text, area, ",", i % 2 == 0 ? "Ely" : other_town, ",",
                    1000 + 50 * area + (i % 2 == 0 ? 200 : 0), "\n");
  }
  return text;
}

TEST(Linear, LeastSquaresFindsTheLineFromAHundredRows) {
  WriteTestFile("train.csv", Houses(100, 1));
  WriteTestFile("test.csv", Houses(50, 2));
  for (const Finished& refused :
       {RunShipped("linear", {"data.train=train.csv"}), Tandem({"data", "inspect", "train.csv"})}) {
    EXPECT_EQ(refused.status, 2);
    EXPECT_THAT(refused.err,
                HasSubstr(R"(--set data.label=NAME; the columns are "area", "town", "price")"));
  }
  const json report =
      Train("linear", {"data.train=train.csv", "data.test=test.csv", "data.label=price"});
  EXPECT_LT(report["metrics"]["rmse"], 3);
  WriteTestFile("new.csv", "town;area\nRye;5000,5\nEly;5100\n");
  const auto lines = Lines(Output({"predict", "out", "new.csv"}));
  ASSERT_THAT(lines, testing::ElementsAre("prediction", testing::_, testing::_));
  EXPECT_NEAR(std::stod(lines[1]), 251025, 6);
  EXPECT_NEAR(std::stod(lines[2]), 256200, 6);
}

TEST(Linear, PartitionsShareOneVocabulary) {
  WriteTestFile("part-0.csv", Houses(40, 1));
  WriteTestFile("part-1.csv", Houses(300, 2, "Wells"));
  const json report =
      Train("linear", {"data={train:'part-{rank}.csv' partitioned:true label:'price'}",
                       "stop={target:20 steps:4000}", "eval.every_steps=200"});
  EXPECT_EQ(report["parameters"], 5);
  EXPECT_EQ(report["target_reached"], true);
  EXPECT_LE(report["metrics"]["rmse"], 20);
}

TEST(Linear, WordsAreClassesAndPredictionsKeepTheInputsOrder) {
  const Words classes = {"=low", "mid, or so", "top"};
  std::string train;
  std::string rows;
  for (int i = 0; i < 150; ++i) {
    absl::StrAppend(&train, i % 3 * 10 + i % 4, ",", i % 7 == 0 ? "" : "x", ",\"", classes[i % 3],
                    "\"\n");
    absl::StrAppend(&rows, i % 3 * 10 + 1, ",new\n");
  }
  WriteTestFile("train.csv", train);
  WriteTestFile("rows.csv", rows);
  ExpectEvalToRepeat(Train("linear", {"data.train=train.csv", "data.test=train.csv", "data.label=3",
                                      "stop.steps=1000"}),
                     "train.csv");
  Output({"predict", "out/model.safetensors", "rows.csv", "--out", "answers.csv"});
  const auto lines = Lines(ReadFile(TestDir() / "answers.csv").value());
  ASSERT_EQ(lines.size(), 151);
  const Words cells = {"'=low,", "\"mid, or so\",", "top,"};
  for (int i = 0; i < 150; ++i) EXPECT_THAT(lines[i + 1], testing::StartsWith(cells[i % 3]));

  const json inspected =
      json::parse(Output({"data", "inspect", "train.csv", "--json", "--set", "data.label=3"}));
  EXPECT_EQ(
      json({inspected["format"], inspected["rows"], inspected["features"], inspected["missing"]}),
      json({"csv", 150, 2, 22}));
}

TEST(Linear, SparseRowsAreClassified) {
  std::string text;
  for (int i = 0; i < 200; ++i)
    absl::StrAppend(&text, i % 2 == 0 ? "-1 " : "+1 ", 1 + i % 2, ":900 ", 3 + i % 41, ":1\n");
  WriteTestFile("rows", text);
  EXPECT_EQ(Train("linear", {"data.train=rows", "stop.steps=500"})["metrics"]["accuracy"], 1);
  WriteTestFile("new", "2:800 999:1\n");
  EXPECT_THAT(Output({"predict", "out", "new", "--probabilities"}),
              testing::StartsWith("prediction,probability,probability_-1,probability_1\n1,0.9"));
}

Words ToyImages(Words sets) {
  WriteToyData(TestDir(), "train", 500, 1);
  WriteToyData(TestDir(), "test", 101, 2);
  sets.insert(sets.begin(), {"data={train:'train-images-idx3' test:'test-images-idx3'}",
                             "batch_size=16", "optimizer={learning_rate:5e-3}"});
  return sets;
}

TEST(ResNet, TheExportGivesTheJobsOwnMetric) {
  for (const char* sync : {"sync={losp{}}", "sync={bsp{}}"}) {
    const json report =
        Train("resnet18", ToyImages({"model={resnet18{width:4}}", "stop.steps=150", sync}));
    EXPECT_GT(report["metrics"]["accuracy"], 0.8) << sync;
    ExpectEvalToRepeat(report, "test-images-idx3");
  }
}

TEST(Cnn, KeepsItsBestModelAndGoesOnFromIt) {
  const std::string model = "model={cnn{channels:8 hidden:16}}";
  // The test labels are wrong, so the model does worse as it learns.
  Words sets = ToyImages({model, "sync={local_sgd{period:2}}", "stop.steps=100",
                          "eval={every_steps:2 keep_best:true}"});
  std::string wrong;
  for (int i = 0; i < 101; ++i) wrong += static_cast<char>((i + 1) % kToyClasses);
  WriteTestFile("test-labels-idx1", IdxBytes(8, {101}, wrong));
  const json best = Train("fashion_cnn", sets);
  EXPECT_GT(best["metrics"]["accuracy"], 0.1);
  ExpectEvalToRepeat(best, "test-images-idx3");

  const json learnt = Train("fashion_cnn", ToyImages({model, "stop.steps=200"}), "first");
  const json again =
      Train("fashion_cnn", ToyImages({model, "init=first/model.safetensors", "stop.steps=1",
                                      "optimizer={learning_rate:1e-9}"}));
  EXPECT_GT(learnt["metrics"]["accuracy"], 0.9);
  EXPECT_NEAR(again["metrics"]["loss"], learnt["metrics"]["loss"], 1e-5);

  sets = ToyImages(
      {"model={cnn{channels:8 hidden:9}}", "init=first/model.safetensors", "stop.steps=1"});
  const Finished unlike = RunShipped("fashion_cnn", sets);
  EXPECT_EQ(unlike.status, 2);
  EXPECT_THAT(unlike.err, HasSubstr("the tensor 4.weight is 16 x 72 and the model's is 9 x 72"));
  sets.emplace_back("init_skip=['4.','6.']");
  Train("fashion_cnn", sets);
}

TEST(Gpt, LearnsATextAndWritesItOn) {
  std::string text;
  for (int i = 0; i < 200; ++i) text += "thé cat sat. ";
  WriteTestFile("text", text);
  const json report =
      Train("char_gpt",
            {"model={gpt{layers:1 heads:2 width:16 context:8 dropout:0.05}}", "accumulation=2",
             "data={train:'text' test:'text'}", "optimizer.learning_rate=1e-2", "stop.steps=400"});
  ExpectEvalToRepeat(report, "text");
  EXPECT_EQ(Output({"predict", "out", "--prompt", "thé", "--length", "17", "--temperature", "0"}),
            "thé cat sat. thé cat\n");
  const Finished unknown = Tandem({"predict", "out", "--prompt", "dog"});
  EXPECT_EQ(unknown.status, 2);
  EXPECT_THAT(unknown.err, HasSubstr("\"d\", which is not in the model's alphabet"));
}

TEST(Gpt, StartsFromTransformersWeightsWithAShorterContext) {
  std::string ids;
  for (int i = 0; i < 400; ++i) ids += {static_cast<char>(i % 23), '\0'};
  WriteTestFile("ids.bin", ids);
  const Path golden = std::filesystem::absolute("tests/golden/pytorch/gpt.safetensors");
  Train("char_gpt", {"model={gpt{layers:2 heads:3 width:12 context:8}}", "data.train=ids.bin",
                     "init=" + golden.string(), "init_skip=case.", "stop.steps=1",
                     "optimizer={learning_rate:1e-12}"});
  const auto first_position = [](const Path& path) {
    const Safetensors file = ReadSafetensors(path);
    const auto first = file.values.begin() +
                       file.header["transformer.wpe.weight"]["data_offsets"][0].get<int>() / 4;
    return std::vector(first, first + 12);
  };
  EXPECT_EQ(first_position(TestDir() / "out/model.safetensors"), first_position(golden));
}

TEST(Gpt, AForeignFileIsUsedOnlyWithItsOwnSettings) {
  std::string ids;
  for (int i = 0; i < 400; ++i) ids += {static_cast<char>(i % 23), '\0', '\0', '\0'};
  WriteTestFile("ids.bin", ids);
  const std::string sizes = "model={gpt{layers:1 width:24 context:8 vocabulary:23}}";
  const json report = Train("char_gpt", {sizes, "model.gpt.heads=3", "stop.steps=20",
                                         "data={train:'ids.bin' test:'ids.bin' token_bits:32}"});
  // Under another key, the card is not seen.
  WriteTestFile("foreign/model.safetensors",
                absl::StrReplaceAll(ReadFile(TestDir() / "out/model.safetensors").value(),
                                    {{R"("tandem":)", R"("others":)"}}));
  const auto eval = [&](const std::string& model, const std::string& set) {
    return Tandem({"eval", model, "ids.bin", "--json", "--device", "cpu", "--set",
                   "data.token_bits=32", "--set", sizes, "--set", set});
  };
  EXPECT_THAT(eval("out", "model.gpt.heads=2").err, HasSubstr("has 3 heads"));
  EXPECT_THAT(eval("foreign", "seed=1").err, HasSubstr("add --set model.gpt.heads=N"));
  WriteTestFile("foreign/config.json", R"({"model_type": "gpt2", "n_head": 3})");
  EXPECT_THAT(eval("foreign", "model.gpt.heads=2").err, HasSubstr("has n_head 3"));
  EXPECT_THAT(Tandem({"predict", "foreign", "--prompt", "1", "--set", sizes}).err,
              HasSubstr("has n_head 3"));
  EXPECT_NEAR(json::parse(eval("foreign", "model.gpt.heads=3").out)["loss"],
              report["metrics"]["loss"], 1e-5);
}

}  // namespace
}  // namespace tandem
