#include "worker/data/load_data.h"

#include <cstdlib>
#include <set>

#include "common/base/process.h"
#include "tests/support/read_data.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

Matrix TrainRows(const std::string& data, const std::string& rest = "") {
  const JobData loaded = Load(data, rest).value();
  return RowsOf(*loaded.train, loaded.shape);
}

TEST(LoadData, GzipReadsTheSameAndDamageIsNamed) {
  WriteToyData(TestDir(), "a", 200);
  const Matrix plain = TrainRows("train: 'a-images-idx3'");
  ASSERT_OK(RunCommand({"gzip", "a-images-idx3", "a-labels-idx1"}, 60, TestDir()));
  EXPECT_EQ(TrainRows("train: 'a-images-idx3.gz'"), plain);
  std::filesystem::resize_file(TestDir() / "a-images-idx3.gz", 3000);
  EXPECT_ERROR(Load("train: 'a-images-idx3.gz'"), "a-images-idx3.gz: unexpected end of file");
}

TEST(LoadData, AGlobIsItsFilesEndToEnd) {
  WriteTestFile("whole.csv", "x,label\n1,a\n2,b\n4,a\n8,c\n");
  WriteTestFile("part-1.csv", "x,label\n1,a\n2,b");
  WriteTestFile("part-2.csv", "label;x\na;4\nc;8\n");
  EXPECT_EQ(TrainRows("train: 'part-*.csv'"), TrainRows("train: 'whole.csv'"));
  EXPECT_ERROR(Load("train: 'none-*'"), "no file matches");
  EXPECT_ERROR(Load("train: 'absent'"), "absent: No such file");
}

TEST(LoadData, HoldsOutASeededTenthThatTrainingNeverSees) {
  WriteToyData(TestDir(), "a", 200);
  const JobData data = Load("train: 'a-images-idx3'").value();
  EXPECT_EQ(data.test->size(), 20);
  std::set<std::vector<float>> rows;
  for (const auto& part : {data.train, data.test}) {
    for (const std::vector<float>& row : RowsOf(*part, data.shape)) rows.insert(row);
  }
  EXPECT_EQ(rows.size(), 200);
  EXPECT_NE(TrainRows("train: 'a-images-idx3'", "seed: 2"), RowsOf(*data.train, data.shape));
}

TEST(LoadData, DataBeyondTheBudgetStreamsTheSameRows) {
  WriteToyData(TestDir(), "a", 40000);
  const Matrix in_memory = TrainRows("train: 'a-images-idx3'");
  setenv("TANDEM_CACHE", "/dev/null/cache", 1);
  EXPECT_ERROR(Load("train: 'a-images-idx3' memory_mb: 1"), "/dev/null/cache");
  setenv("TANDEM_CACHE", (TestDir() / "cache").c_str(), 1);
  EXPECT_TRUE(TrainRows("train: 'a-images-idx3' memory_mb: 1") == in_memory);
  EXPECT_TRUE(std::filesystem::is_empty(TestDir() / "cache"));
}

TEST(LoadData, FlipsAndCropsVaryOnlyTraining) {
  WriteTestFile("x", IdxBytes(8, {2, 1, 2}, "\x33\xff\x33\xff"));
  WriteTestFile("y", IdxBytes(8, {2}, "\1\2"));
  const JobData data = Load("train: 'x' train_labels: 'y' flip: true crop: 1").value();
  std::set<std::vector<float>> seen;
  Example example;
  for (uint64_t noise = 0; noise < 200; ++noise) {
    ASSERT_OK(data.train->Read(0, noise, example));
    seen.insert(example.values);
  }
  EXPECT_EQ(seen, (std::set<std::vector<float>>{
                      {0.2F, 1}, {1, 0.2F}, {1, 0}, {0, 1}, {0, 0.2F}, {0.2F, 0}, {0, 0}}));
  ASSERT_OK(data.test->Read(0, std::nullopt, example));
  EXPECT_THAT(example.values, testing::ElementsAre(0.2F, 1));
}

TEST(LoadData, ACopyWithAnotherFirstIndexIsNotTheSameData) {
  const auto digest = [](const std::string& rows) {
    WriteTestFile("a", rows);
    return ReadSource(Parse<Job>("data { train: 'a' }"), {TestDir()}).value().digest;
  };
  EXPECT_NE(digest("0 0:1\n1 1:1\n"), digest("0 1:1\n1 2:1\n"));
}

TEST(LoadData, AColumnThatOnePartLacksIsStillTested) {
  WriteTestFile("0.csv", "a,b,label\n1,,no\n1,,yes\n");
  WriteTestFile("1.csv", "a,b,label\n1,2,no\n1,4,yes\n");
  const JobData data =
      Load("train: '{rank}.csv' test: '1.csv' partitioned: true", "workers: 2").value();
  EXPECT_EQ(RowsOf(*data.test, data.shape), (Matrix{{0, -1, 0, 0}, {0, 1, 0, 1}}));
}

TEST(LoadData, PartsMayHoldDifferentClasses) {
  WriteTestFile("0.csv", "a,label\n1,cat\n2,dog\n");
  WriteTestFile("1.csv", "a,label\n3,fox\n4,fox\n");
  WriteTestFile("all.csv", "a,label\n1,cat\n2,dog\n3,fox\n");
  WriteTestFile("misspelt.csv", "a,label\n1,cat\n2,dgo\n3,fox\n");
  const std::string parts = "train: '{rank}.csv' partitioned: true ";
  EXPECT_THAT(Load(parts + "test: 'all.csv'", "workers: 2").value().schema.label().values(),
              testing::ElementsAre("cat", "dog", "fox"));
  EXPECT_ERROR(Load(parts + "test: 'misspelt.csv'", "workers: 2"), "it has \"dgo\"");
  EXPECT_ERROR(Load("train: '0.csv' test: 'all.csv'"), "it has \"fox\"");
}

TEST(LoadData, NamedTrainingLabelsNeedNamedTestLabels) {
  WriteToyData(TestDir(), "a", 4);
  WriteTestFile("coarse", IdxBytes(8, {4}, "\1\1\2\2"));
  const std::string data = "train: 'a-images-idx3' test: 'a-images-idx3' train_labels: 'coarse' ";
  EXPECT_ERROR(Load(data), "--set data.test_labels=FILE");
  EXPECT_OK(Load(data + "test_labels: 'coarse'"));
}

TEST(LoadData, APipeIsRefused) {
  ASSERT_OK(RunCommand({"mkfifo", "pipe"}, 60, TestDir()));
  EXPECT_ERROR(Load("train: 'pipe'"), "is a pipe");
}

TEST(LoadData, TestExamplesMustHaveTheTrainingShape) {
  WriteToyData(TestDir(), "a", 5);
  WriteTestFile("x", IdxBytes(9, {2, 8, 8}, std::string(128, 'a')));
  WriteTestFile("y", IdxBytes(8, {2}, "\1\2"));
  EXPECT_ERROR(Load("train: 'a-images-idx3' test: 'x' test_labels: 'y'"),
               "1 x 8 x 8 numbers where the training data's are 1 x 8 x 8 unsigned bytes");
}

}  // namespace
}  // namespace tandem
