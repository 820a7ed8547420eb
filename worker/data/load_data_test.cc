#include "worker/data/load_data.h"

#include <set>

#include "common/base/process.h"
#include "tests/support/expect.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using namespace std::string_literals;

absl::StatusOr<JobData> Load(const std::string& data) {
  return LoadData(Parse<Job>("data { " + data + " }"), TestDir());
}

absl::StatusOr<JobData> LoadBytes(const std::string& examples, const std::string& labels) {
  WriteTestFile("x", examples);
  WriteTestFile("y", labels);
  return Load("train: 'x' train_labels: 'y' test: 'x' test_labels: 'y'");
}

std::vector<float> Row(const Dataset& dataset, int64_t index, int features) {
  std::vector<float> row(features + 1);
  row.back() = static_cast<float>(dataset.Read(index, row.data()));
  return row;
}

TEST(LoadData, ScalesBytesAndReadsOtherTypesAsTheyAre) {
  const std::string labels = IdxBytes(8, {2}, "\x02\x00"s);
  const JobData bytes = LoadBytes(IdxBytes(8, {2, 2}, "\x00\xff\x33\x66"s), labels).value();
  EXPECT_EQ(bytes.shape.classes, 3);
  EXPECT_THAT(Row(*bytes.train, 0, 2), testing::ElementsAre(0, 1, 2));
  EXPECT_THAT(Row(*bytes.train, 1, 2), testing::ElementsAre(0.2F, 0.4F, 0));
  const JobData shorts = LoadBytes(IdxBytes(0x0b, {2}, "\xff\xfe\x01\x00"s), labels).value();
  EXPECT_THAT(Row(*shorts.train, 0, 1), testing::ElementsAre(-2, 2));
  const JobData floats = LoadBytes(IdxBytes(0x0d, {2}, "\0\0\0\0\x3f\xc0\0\0"s), labels).value();
  EXPECT_THAT(Row(*floats.train, 1, 1), testing::ElementsAre(1.5, 0));
}

TEST(LoadData, GzipReadsTheSameAndDamageIsNamed) {
  WriteToyData(TestDir(), "a", 200);
  const uint64_t digest = Load("train: 'a-images-idx3'").value().digest;
  ASSERT_OK(RunCommand({"gzip", "a-images-idx3", "a-labels-idx1"}, 60, TestDir()));
  EXPECT_EQ(Load("train: 'a-images-idx3.gz'").value().digest, digest);
  std::filesystem::resize_file(TestDir() / "a-images-idx3.gz", 3000);
  EXPECT_ERROR(Load("train: 'a-images-idx3.gz'"), "a-images-idx3.gz: unexpected end of file");
}

TEST(LoadData, HoldsOutATenthThatTrainingNeverSees) {
  WriteToyData(TestDir(), "a", 200);
  const JobData data = Load("train: 'a-images-idx3'").value();
  EXPECT_EQ(data.test->size(), 20);
  std::set<std::vector<float>> rows;
  for (const auto& part : {data.train, data.test}) {
    for (int64_t i = 0; i < part->size(); ++i) rows.insert(Row(*part, i, kToyFeatures));
  }
  EXPECT_EQ(rows.size(), 200);
}

TEST(LoadData, ABadFileIsNamedWithItsCause) {
  const std::string x = IdxBytes(8, {2, 1}, "ab");
  const std::string y = IdxBytes(8, {2}, "\0\1"s);
  EXPECT_ERROR(Load("train: 'absent'"), "absent: No such file");
  EXPECT_ERROR(LoadBytes("", y), "x is empty");
  EXPECT_ERROR(LoadBytes("a,b\n1,2\n", y), "x is not an IDX file");
  EXPECT_ERROR(LoadBytes(x.substr(0, 9), y), "x ends inside its header");
  EXPECT_ERROR(LoadBytes(x.substr(0, 13), y), "x is cut short at byte 13");
  EXPECT_ERROR(LoadBytes(x + "c", y), "x goes on past byte 14");
  EXPECT_ERROR(LoadBytes(IdxBytes(8, {0, 5}, ""), y), "0 x 5 values are not between");
  EXPECT_ERROR(LoadBytes(IdxBytes(8, {~0U, ~0U, ~0U}, ""), y), "values are not between");
  EXPECT_ERROR(LoadBytes(IdxBytes(8, {300000, 300000}, "ab"), y), "cut short at byte 14");
  EXPECT_ERROR(LoadBytes(IdxBytes(0x0d, {1}, "\x7f\xc0\0\0"s), y), "at byte 8 is NaN");
  EXPECT_ERROR(LoadBytes(x, IdxBytes(8, {3}, "abc")), "x has 2 examples but");
  EXPECT_ERROR(LoadBytes(x, IdxBytes(9, {2}, "\x01\xff")), "y: label 2 is -1");
  EXPECT_ERROR(LoadBytes(x, IdxBytes(8, {2, 2}, "abcd")), "not a file of labels");
  EXPECT_ERROR(Load("train: 'x'"), "set data.train_labels");
  WriteToyData(TestDir(), "a", 5);
  WriteTestFile("y", y);
  EXPECT_ERROR(Load("train: 'a-images-idx3' test: 'x' test_labels: 'y'"), "x has 1 features but");
}

}  // namespace
}  // namespace tandem
