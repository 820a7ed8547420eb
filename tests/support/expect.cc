#include "tests/support/expect.h"

#include <thread>

#include "absl/log/check.h"
#include "common/base/clock.h"
#include "google/protobuf/text_format.h"

namespace tandem {

void MergeText(const std::string& text, google::protobuf::Message& message) {
  CHECK(google::protobuf::TextFormat::MergeFromString(text, &message)) << text;
}

Path TestDir() {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  Path dir = Path(testing::TempDir()) / test.test_suite_name() / test.name();
  CHECK_OK(MakeDirectories(dir));
  return dir;
}

Path WriteTestFile(const std::string& name, const std::string& contents) {
  Path path = TestDir() / name;
  CHECK_OK(MakeDirectories(path.parent_path()));
  CHECK_OK(WriteFile(path, contents));
  return path;
}

bool Eventually(absl::FunctionRef<bool()> condition, double seconds) {
  for (const double deadline = Now() + seconds; !condition();) {
    if (Now() > deadline) return false;
    std::this_thread::sleep_for(Seconds(0.02));
  }
  return true;
}

}  // namespace tandem
