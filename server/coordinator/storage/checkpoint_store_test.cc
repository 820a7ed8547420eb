#include "server/coordinator/storage/checkpoint_store.h"

#include <xxhash.h>

#include "absl/strings/str_format.h"
#include "common/checkpoint/checkpoint.h"
#include "common/store/directory_store.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

class CheckpointStoreTest : public testing::Test {
 protected:
  void Put(uint64_t number, bool finished = true) {
    CheckpointShare share;
    *share.Add("model", std::nullopt, 0, 1) = 1;
    CheckpointPiece piece;
    piece.set_number(number);
    piece.set_data(share.Seal(0).value());
    *piece.mutable_part() = share.manifest.parts(0);
    ASSERT_OK(store_.PutPart(piece));
    ASSERT_OK(finished ? store_.PutManifest(number, share.manifest) : absl::OkStatus());
  }
  static Path Folder(uint64_t number) {
    return TestDir() / "jobs/1/checkpoints" / CheckpointName(number);
  }

  const CheckpointStore store_ =
      CheckpointStore::Open("1", Job(), NewDirectoryStore(TestDir())).value();
  std::vector<std::string> skipped_;
};

TEST_F(CheckpointStoreTest, TheNewestWholeOneIsFound) {
  EXPECT_FALSE(store_.FindNewest(skipped_).value().has_value());
  for (const int number : {8, 9, 10, 11}) Put(number, number < 11);
  std::filesystem::remove(Folder(10) / "model-at-0.f32");
  EXPECT_EQ(store_.FindNewest(skipped_).value().value().name, CheckpointName(9));
  EXPECT_THAT(skipped_, testing::ElementsAre(testing::HasSubstr("model-at-0.f32 is missing")));
  ASSERT_OK(store_.Prune(11, 1));
  ASSERT_OK(WriteFile(Folder(9).parent_path() / "notes.txt", ""));
  EXPECT_EQ(store_.FindNewest(skipped_).value().value().name, CheckpointName(9))
      << "the damaged one does not count";
  EXPECT_FALSE(Exists(Folder(8)));
  for (const int number : {9, 10}) ASSERT_OK(WriteFile(Folder(number) / kManifestFile, ""));
  EXPECT_ERROR(store_.FindNewest(skipped_), "every checkpoint in");
}

TEST_F(CheckpointStoreTest, ANewerFormatIsRefusedByName) {
  Put(1);
  const std::string body = Parse<Manifest>("format_version: 2").SerializeAsString();
  Put(2);
  ASSERT_OK(WriteFile(Folder(2) / kManifestFile,
                      absl::StrFormat("%s%016x", body, XXH3_64bits(body.data(), body.size()))));
  EXPECT_ERROR(store_.FindNewest(skipped_), Folder(2).string() + ": has format version 2");
}

TEST_F(CheckpointStoreTest, PruningKeepsTheNewestAndWhatIsStillBeingWritten) {
  for (const int number : {1, 2, 3, 4, 5, 6}) Put(number, number != 3 && number < 5);
  ASSERT_OK(MakeDirectories(Folder(1).parent_path() / "0 notes"));
  ASSERT_OK(store_.Prune(5, 2));
  for (const int number : {1, 2, 3, 4, 5, 6})
    EXPECT_EQ(Exists(Folder(number)), number % 2 == 0) << number;
  EXPECT_TRUE(Exists(Folder(1).parent_path() / "0 notes"));
}

TEST_F(CheckpointStoreTest, NamesCannotLeaveTheFolderAndClustersCannotShareIt) {
  EXPECT_ERROR(store_.Get("..", "record.pb"), "no name");
  EXPECT_ERROR(store_.PutPart(Parse<CheckpointPiece>("part { array: 'a/../../b' }")), "no name");
  EXPECT_OK(store_.Claim(1));
  EXPECT_OK(store_.Claim(1));
  EXPECT_ERROR(store_.Claim(2), "belongs to another cluster's job");
}

}  // namespace
}  // namespace tandem
