#include "common/store/directory_store.h"

#include "tests/support/expect.h"

namespace tandem {
namespace {

TEST(DirectoryStore, CopiesAFileOfSeveralPiecesOrLeavesTheBlobAlone) {
  const std::unique_ptr<Store> store = NewDirectoryStore(TestDir() / "store");
  const std::string bytes = std::string(1 << 20, 'a') + std::string(1 << 20, 'b') + "c";
  ASSERT_OK(store->PutFile("x/y", WriteTestFile("source", bytes)));
  EXPECT_ERROR(store->PutFile("x/y", TestDir() / "missing"), "cannot read");
  EXPECT_TRUE(store->Get("x/y").value() == bytes);
  EXPECT_THAT(store->List("x/").value(), testing::ElementsAre("y"));
}

TEST(DirectoryStore, ABlobsVersionChangesWithItsBytes) {
  const std::unique_ptr<Store> store = NewDirectoryStore(TestDir());
  ASSERT_OK(store->Put("x/y", "one"));
  const BlobInfo first = store->Stat("x/y").value();
  EXPECT_EQ(first.size, 3);
  EXPECT_EQ(store->Stat("x/y").value().version, first.version);
  ASSERT_OK(store->Put("x/y", "two"));
  EXPECT_NE(store->Stat("x/y").value().version, first.version);
  for (const char* missing : {"x", "x/z", "x/y/z"})
    EXPECT_TRUE(absl::IsNotFound(store->Stat(missing).status())) << missing;
}

}  // namespace
}  // namespace tandem
