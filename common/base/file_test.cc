#include "common/base/file.h"

#include "tests/support/expect.h"

namespace tandem {
namespace {

TEST(AtomicFile, LeavesTheOldContentsAndNoLitterUntilCommitted) {
  const Path path = WriteTestFile("file", "old");
  {
    const auto file = AtomicFile::Create(path).value();
    ASSERT_OK(file->WriteAt(0, "abandoned"));
  }
  EXPECT_EQ(ReadFile(path).value(), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(TestDir()), {}), 1);

  const auto file = AtomicFile::Create(path).value();
  ASSERT_OK(file->WriteAt(2, "w"));
  ASSERT_OK(file->WriteAt(0, "ne"));
  ASSERT_OK(file->Commit());
  EXPECT_EQ(ReadFile(path).value(), "new");
}

TEST(ReadFile, NamesTheFileAndTheCause) {
  EXPECT_ERROR(ReadFile(TestDir() / "absent"), "absent: No such file");
  EXPECT_ERROR(ReadFile(TestDir()), "Is a directory");
  EXPECT_ERROR(ReadFile("/dev/zero", 10), "/dev/zero is longer than the limit of 10 bytes");
}

TEST(FileLock, HasOneHolderAtATime) {
  auto lock = FileLock::Acquire(TestDir() / "lock", false).value();
  EXPECT_ERROR(FileLock::Acquire(TestDir() / "lock", false), "in use by another process");
  lock.reset();
  EXPECT_OK(FileLock::Acquire(TestDir() / "lock", false));
}

}  // namespace
}  // namespace tandem
