#include "common/base/roots.h"

#include "tests/support/expect.h"

namespace tandem {
namespace {

TEST(Roots, NoSpellingOrLinkLeadsOut) {
  const Path root = TestDir() / "data";
  ASSERT_OK(MakeDirectories(root / "inner"));
  ASSERT_OK(MakeDirectories(TestDir() / "data-2"));
  std::filesystem::create_directory_symlink(TestDir() / "data-2", root / "out");
  std::filesystem::create_directory_symlink(root / "inner", root / "in");
  std::filesystem::create_directory_symlink(root, TestDir() / "alias");
  const Roots roots({TestDir() / "alias"});
  for (const char* inside : {"", "new.csv", "in/x", "inner/../x", "../data/x"})
    EXPECT_OK(roots.Check(root / inside)) << inside;
  for (const char* outside :
       {"..", "../data-2/x", "out", "out/x", "missing/../out/x", "missing/../x", "key.pem", "/etc"})
    EXPECT_ERROR(roots.Check(root / outside), "lies outside") << outside;
}

TEST(Roots, BucketsMatchByWholeNames) {
  const Roots roots({"s3://models/team"});
  EXPECT_OK(roots.Check("s3://models/team/a"));
  for (const char* outside : {"s3://models/team2", "s3://models/team/../x", "/models/team"})
    EXPECT_ERROR(roots.Check(outside), "lies outside");
  EXPECT_ERROR(Roots(std::vector<std::string>()).Check("/tmp"), "which is nothing");
  EXPECT_OK(Roots().Check("/tmp"));
}

}  // namespace
}  // namespace tandem
