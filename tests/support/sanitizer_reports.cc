// Under a sanitizer, fails a test if any process that it started has reported a fault. A daemon's
// exit status alone would not show it: the test may kill the daemon, or never ask.

#include <filesystem>

#include "tests/support/expect.h"

namespace tandem {
namespace {

class ReportFinder final : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    for (const Path& file : std::filesystem::recursive_directory_iterator(TestDir())) {
      if (file.extension() != ".err" && file.extension() != ".log") continue;
      EXPECT_THAT(ReadFile(file).value_or(""), testing::Not(testing::HasSubstr("Sanitizer")))
          << file;
    }
  }
};

[[maybe_unused]] const bool kInstalled = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new ReportFinder());
  return true;
}();

}  // namespace
}  // namespace tandem
