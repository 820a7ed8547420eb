#include "tools/ctl/render.h"

#include "tests/support/expect.h"

namespace tandem {
namespace {

JobStatus Halfway() {
  return Parse<JobStatus>(R"(state: RUNNING steps: 500 examples: 128000 total_examples: 256000
      train_loss: 0.4321 metrics { accuracy: 0.8712 } examples_per_second: 14500 seconds_left: 69
      bytes_pushed: 5000000000 bytes_pulled: 5000000000 dense_bytes: 9.5e12)");
}

TEST(ProgressLine, HasEveryFigureAndFitsATerminal) {
  EXPECT_EQ(ProgressLine(Halfway()),
            "step 500  loss 0.432  test 87.12%  14500 ex/s  950x fewer bytes  1:09 left");
  EXPECT_EQ(ProgressLine(Halfway(), 80),
            " 50% [###....] loss 0.432  test 87.12%  14500 ex/s  950x fewer bytes  1:09 left");
  EXPECT_EQ(ProgressLine(Halfway(), 20).size(), 19);
}

TEST(Json, HasNumbersAsNumbersAndZerosToo) {
  EXPECT_THAT(Json(Halfway()), testing::AllOf(testing::HasSubstr("\"bytes_pushed\": 5000000000"),
                                              testing::HasSubstr("\"wait_fraction\": 0"),
                                              testing::HasSubstr("\"state\": \"RUNNING\"")));
}

TEST(CsvCell, StaysText) {
  EXPECT_EQ(CsvCell(">50K"), ">50K");
  EXPECT_EQ(CsvCell("-1"), "-1");
  EXPECT_EQ(CsvCell("-1+A1"), "'-1+A1");
  EXPECT_EQ(CsvCell("=SUM(A1,\"b\")"), "\"'=SUM(A1,\"\"b\"\")\"");
}

TEST(Table, AlignsByCharactersAndNotBytes) {
  EXPECT_EQ(FormatTable({{"NAME", "N"}, {"été", "1"}}), "NAME  N\nété   1\n");
}

}  // namespace
}  // namespace tandem
