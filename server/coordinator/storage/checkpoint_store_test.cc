#include "server/coordinator/storage/checkpoint_store.h"

#include <xxhash.h>

#include <map>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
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
  // A table of one range, with these rows of one float on top of those of `base`, unless that is 0.
  absl::Status PutRows(uint64_t number, uint64_t base, RowBlock rows) {
    CheckpointShare share;
    share.rows = {.next = [&] { return rows; }};
    CheckpointPiece piece;
    piece.set_number(number);
    piece.set_data(share.NextRows().value());
    *piece.mutable_table_part() = share.manifest.table_parts(0);
    RETURN_IF_ERROR(store_.PutPart(piece));
    share.manifest.add_incremental_ranges(0);
    InheritTableParts(manifests_[base], base, share.manifest);
    return store_.PutManifest(number, manifests_[number] = share.manifest);
  }
  std::map<uint64_t, float> RowsOf(uint64_t number) const {
    std::map<uint64_t, float> rows;
    const auto file = [&](const std::string& name) {
      return store_.Get(CheckpointName(number), name);
    };
    EXPECT_OK(CheckpointReader::Open(file).value().ReadTable(
        [](const Manifest::TablePart& /*part*/) { return true; },
        [&](const RowBlock& block) {
          for (size_t i = 0; i < block.keys.size(); ++i)
            EXPECT_TRUE(rows.emplace(block.keys[i], block.values[i]).second);
          return absl::OkStatus();
        }));
    return rows;
  }
  static Path Folder(uint64_t number) {
    return TestDir() / "jobs/1/checkpoints" / CheckpointName(number);
  }

  const CheckpointStore store_ =
      CheckpointStore::Open("1", Job(), NewDirectoryStore(TestDir())).value();
  std::vector<std::string> skipped_;
  std::map<uint64_t, Manifest> manifests_;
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
  const std::string body = Parse<Manifest>("format_version: 3").SerializeAsString();
  Put(2);
  ASSERT_OK(WriteFile(Folder(2) / kManifestFile,
                      absl::StrFormat("%s%016x", body, XXH3_64bits(body.data(), body.size()))));
  EXPECT_ERROR(store_.FindNewest(skipped_), Folder(2).string() + ": has format version 3");
}

TEST_F(CheckpointStoreTest, PruningKeepsTheNewestAndWhatIsStillBeingWritten) {
  for (const int number : {1, 2, 3, 4, 5, 6}) Put(number, number != 3 && number < 5);
  ASSERT_OK(MakeDirectories(Folder(1).parent_path() / "0 notes"));
  ASSERT_OK(store_.Prune(5, 2));
  for (const int number : {1, 2, 3, 4, 5, 6})
    EXPECT_EQ(Exists(Folder(number)), number % 2 == 0) << number;
  EXPECT_TRUE(Exists(Folder(1).parent_path() / "0 notes"));
}

TEST_F(CheckpointStoreTest, ChangedRowsLieOnEarlierFilesWhichStayForAsLongAsTheyAreNeeded) {
  using Rows = std::map<uint64_t, float>;
  ASSERT_OK(PutRows(1, 0, {{1, 2, 3}, {10, 20, 30}}));
  ASSERT_OK(PutRows(2, 1, {{2, 3}, {21, 31}}));
  ASSERT_OK(PutRows(3, 2, {{3, 4}, {32, 42}}));
  EXPECT_EQ(RowsOf(2), (Rows{{1, 10}, {2, 21}, {3, 31}}));
  for (int again = 0; again < 2; ++again) ASSERT_OK(store_.Prune(3, 1));
  EXPECT_FALSE(Exists(Folder(1) / kManifestFile));
  EXPECT_EQ(store_.FindNewest(skipped_).value().value().name, CheckpointName(3));
  EXPECT_EQ(RowsOf(3), (Rows{{1, 10}, {2, 21}, {3, 32}, {4, 42}}));

  std::filesystem::remove_all(Folder(1));
  EXPECT_ERROR(PutRows(4, 3, {{1}, {11}}), "rows that it builds on are missing");
  ASSERT_OK(PutRows(5, 0, {{1}, {12}}));
  ASSERT_OK(store_.Prune(5, 1));
  for (const int number : {2, 3, 4}) EXPECT_FALSE(Exists(Folder(number))) << number;
}

TEST_F(CheckpointStoreTest, NamesCannotLeaveTheFolderAndClustersCannotShareIt) {
  EXPECT_ERROR(store_.Get("..", "record.pb"), "no name");
  for (const char* file : {"../../record.pb", "../a/../../record.pb", "../cluster"})
    EXPECT_ERROR(store_.Get(CheckpointName(1), file), "no name");
  EXPECT_ERROR(store_.PutPart(Parse<CheckpointPiece>("part { array: 'a/../../b' }")), "no name");
  EXPECT_OK(store_.Claim(1));
  EXPECT_OK(store_.Claim(1));
  EXPECT_ERROR(store_.Claim(2), "belongs to another cluster's job");
}

}  // namespace
}  // namespace tandem
