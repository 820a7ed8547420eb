#include "tests/support/read_data.h"

namespace tandem {
namespace {

constexpr char kClean[] = "-1 1:2 3:1\n+1 2:-0.5\n-1\n";

absl::StatusOr<Matrix> Libsvm(const std::string& text) { return RowsOfFile("t", text); }

TEST(Libsvm, EachFeatureIsScaledIntoOneByAPowerOfTwo) {
  EXPECT_EQ(Libsvm("-1 1:3 3:1\n+1 1:1 2:-0.5\n").value(),
            (Matrix{{0.75, 0, 1, 0}, {0.25, -1, 0, 1}}));
}

TEST(Libsvm, EveryUsualSpellingReadsTheSame) {
  for (const char* twin : {"0 1:2 3:1\n1 2:-0.5\n0\n", "1 1:2 3:1\n2 2:-0.5\n1\n",
                           "-1 0:2 2:1\n1 1:-0.5\n-1\n", "-1 3:1 1:2.0\n1.0 2:-5e-1 3:0\n-1.0",
                           "# made by hand\n-1 1:2 3:1 # one\n\n1 2:-0.5#two\n-1\n",
                           "-1 qid:1 1:2 3:1\n1 qid:1 2:-0.5\n-1 qid:2\n",
                           "\xEF\xBB\xBF-1\t1:2  3:1 \r\n1 2:-0.5\r\n-1 \r\n"}) {
    EXPECT_EQ(Libsvm(twin).value(), Libsvm(kClean).value()) << twin;
    EXPECT_EQ(DigestOf(twin).value(), DigestOf(kClean).value()) << twin;
  }
}

TEST(Libsvm, TheTestFileTakesTheTrainingFilesBaseAndWidth) {
  WriteTestFile("a", "0 0:1\n1 2:1\n");
  WriteTestFile("b", "1 1:1 9:1\n0\n");
  const JobData data = Load("train: 'a' test: 'b'").value();
  EXPECT_EQ(RowsOf(*data.test, data.shape), (Matrix{{0, 1, 0, 1}, {0, 0, 0, 0}}));
}

TEST(Libsvm, ABadRowNamesItsLine) {
  const std::string first = "1 1:1\n";
  EXPECT_ERROR(Libsvm(first + "0 2:1 1:1 2:3"), "t:2: the index 2 comes twice");
  EXPECT_ERROR(Libsvm(first + "0 2:"), "t:2:");
  EXPECT_ERROR(Libsvm(first + "0 2:nan"), "finite value");
  EXPECT_ERROR(Libsvm(first + "0 -2:1"), "is not INDEX:VALUE");
  EXPECT_ERROR(Libsvm(first + "2:1"), "t:2: a row starts with one number");
  EXPECT_ERROR(Libsvm(first + "0 4000000000:1"), "t:2: the index 4000000000 would need 96 GB");
}

}  // namespace
}  // namespace tandem
