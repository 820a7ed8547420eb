#include "tools/ctl/local_upload.h"

#include <sys/stat.h>

#include <fstream>

#include "tests/support/expect.h"

namespace tandem {
namespace {

absl::StatusOr<LocalUpload> Find(const std::string& path) {
  return LocalUpload::Find({"", JobInput::Kind::kData, TestDir() / path}, {});
}

TEST(LocalUpload, RefusesPrivateKeysUnderAnyNameAndPipes) {
  WriteTestFile("credentials/key.pem", "anything");
  WriteTestFile("copy.txt", "-----BEGIN EC PRIVATE KEY-----\n");
  std::filesystem::create_symlink("credentials/key.pem", TestDir() / "link.txt");
  for (const char* path : {"credentials/key.pem", "credentials/*", "copy.txt", "link.txt"})
    EXPECT_ERROR(Find(path), "is a private key") << path;
  ASSERT_EQ(mkfifo((TestDir() / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(Find("pipe"), "is a pipe or a device");
}

TEST(LocalUpload, NamesAFolderThatIsGivenAsDots) {
  WriteTestFile("pets/cat/1.png", "1");
  EXPECT_EQ(Find("pets/cat/..").value().name(), "pets");
  EXPECT_EQ(Find("pets/./").value().name(), "pets");
  EXPECT_EQ(Find("pets/cat/./*.png").value().name(), "cat/*.png");
}

TEST(LocalUpload, StopsAtAFileThatChangesWhileItIsRead) {
  const Path path = WriteTestFile("log.csv", std::string(3 << 20, 'x'));
  LocalUpload upload = Find("log.csv").value();
  int pieces = 0;
  EXPECT_ERROR(upload.Hash([&](int64_t) { std::ofstream(path, std::ios::app) << ++pieces; }),
               "log.csv changed while it was read");
  EXPECT_EQ(pieces, 1);
}

}  // namespace
}  // namespace tandem
