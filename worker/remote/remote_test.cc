#include <atomic>
#include <future>

#include "common/base/sha256.h"
#include "common/store/directory_store.h"
#include "tests/support/expect.h"
#include "worker/remote/cache_entry.h"
#include "worker/remote/file_selection.h"

namespace tandem {
namespace {

using testing::ElementsAre;
using Kind = JobInput::Kind;
using Names = std::vector<std::string>;

void Touch(const Names& names) {
  for (const std::string& name : names) WriteTestFile(name, name);
}

absl::StatusOr<FileSelection> Select(const std::string& path, Kind kind = Kind::kDataAndLabels,
                                     RankRange ranks = {}) {
  return SelectFiles(*NewDirectoryStore(TestDir()), {"", kind, path}, ranks);
}

// The selection's own name, and then those of its files.
Names NamesOf(const absl::StatusOr<FileSelection>& selection) {
  if (!selection.ok()) return {selection.status().ToString()};
  Names names = {selection->name};
  for (const auto& [name, info] : selection->files) names.push_back(name);
  return names;
}

TEST(SelectFiles, TakesAGlobsFilesAndAnArraysLabels) {
  Touch({"d/a/1.csv", "d/b/2.csv", "d/b/.3.csv", "d/note", "d/x_a.npy", "d/y_a.npy", "d/x_a.csv",
         "d/y_a.csv", "d/[1].csv", "d/1.csv"});
  EXPECT_THAT(NamesOf(Select("d/*/*.csv")), ElementsAre("*/*.csv", "a/1.csv", "b/2.csv"));
  EXPECT_THAT(NamesOf(Select("d/[1].csv")), ElementsAre("[1].csv", "[1].csv"));
  EXPECT_THAT(NamesOf(Select("d/x_a.npy")), ElementsAre("x_a.npy", "x_a.npy", "y_a.npy"));
  EXPECT_THAT(NamesOf(Select("d/x_a.npy", Kind::kData)), ElementsAre("x_a.npy", "x_a.npy"));
  EXPECT_THAT(NamesOf(Select("d/x_a.csv")), ElementsAre("x_a.csv", "x_a.csv"));
  EXPECT_ERROR(Select("d/*.txt"), "no file matches");
  EXPECT_ERROR(Select("d/*/../note"), "is not a relative path");
  std::filesystem::create_symlink("unmounted", TestDir() / "d/b/4.csv");
  EXPECT_ERROR(Select("d/*/*.csv"), "4.csv is a link to nothing");
}

TEST(SelectFiles, TakesOnlyAFoldersParquetFiles) {
  Touch({"t/y=1/a.parquet", "t/y=2/b.parquet", "t/_SUCCESS", "t/_temporary/c.parquet",
         "t/notes.txt"});
  EXPECT_THAT(NamesOf(Select("t")), ElementsAre("t", "t/y=1/a.parquet", "t/y=2/b.parquet"));
  Touch({"t/_delta_log/0.json"});
  EXPECT_ERROR(Select("t"), "Delta Lake");
}

TEST(SelectFiles, TakesOnlyAFoldersPicturesAndKeepsTheirClasses) {
  Touch({"pets/cat/1.png", "pets/cat/secrets.txt", "pets/.git/2.png", "far/dog/3.JPG",
         "far/dog/5.webp", "text/a"});
  std::filesystem::create_directory_symlink("../far/dog", TestDir() / "pets/dog");
  EXPECT_THAT(NamesOf(Select("pets/")),
              ElementsAre("pets", "pets/cat/1.png", "pets/dog/3.JPG", "pets/dog/5.webp"));
  EXPECT_THAT(NamesOf(Select("pets/cat/*.png")), ElementsAre("cat/*.png", "cat/1.png"));
  EXPECT_ERROR(Select("text"), "is a folder with no PNG, JPEG, WebP, BMP or TIFF files");
  std::filesystem::create_symlink("nothing", TestDir() / "far/dog/4.png");
  EXPECT_ERROR(Select("far"), "4.png is a link to nothing");
  std::filesystem::create_directory_symlink(".", TestDir() / "pets/cat/loop");
  EXPECT_ERROR(Select("pets"), "do its links form a loop?");
}

TEST(SelectFiles, TakesWhatAModelNeedsAndOneFormOfItsWeights) {
  Touch({"m/config.json", "m/tokenizer.json", "m/consolidated.safetensors", "m/optimizer.pt",
         "m/model-1-of-2.safetensors", "m/model-2-of-2.safetensors",
         "m/model.safetensors.index.json"});
  EXPECT_THAT(
      NamesOf(Select("m", Kind::kPretrained)),
      ElementsAre("m", "m/config.json", "m/model-1-of-2.safetensors", "m/model-2-of-2.safetensors",
                  "m/model.safetensors.index.json", "m/tokenizer.json"));
  EXPECT_THAT(NamesOf(Select("m", Kind::kTokenizer)),
              ElementsAre("m", "m/config.json", "m/tokenizer.json"));
  EXPECT_THAT(NamesOf(Select("m/consolidated.safetensors", Kind::kWeights)),
              ElementsAre("consolidated.safetensors", "config.json", "consolidated.safetensors"));
  EXPECT_ERROR(Select("m", Kind::kWeights), "is a folder");
}

TEST(SelectFiles, TakesEachRanksPartAndAWorkerOnlyItsOwn) {
  Touch({"0/x_a.npy", "0/y_a.npy", "1/x_a.npy", "1/y_a.npy", "10/x_a.npy"});
  const FileSelection parts = Select("{rank}/x_a.npy", Kind::kDataAndLabels, {0, 2, 4}).value();
  EXPECT_EQ(parts.files.size(), 4);
  EXPECT_THAT(FilesOfRank(parts.ToManifest(), parts.name, 1), ElementsAre(2, 3));
  EXPECT_ERROR(Select("{rank}/x_a.npy", Kind::kData, {0, 3, 3}), "2/x_a.npy");
}

class CacheTest : public testing::Test {
 protected:
  // An entry of two files, each with `contents`.
  absl::StatusOr<std::unique_ptr<CacheEntry>> Open(const std::string& contents, bool hashed = true,
                                                   const std::string& delivered = "") {
    UploadManifest manifest;
    for (const char* name : {"a", "in/b"}) {
      UploadManifest::File& file = *manifest.add_files();
      file.set_name(name);
      file.set_size(std::ssize(contents));
      if (hashed) file.set_sha256(Sha256Of(contents));
    }
    return CacheEntry::Open(
        options_, Sha256Of(contents), manifest,
        [&](CacheEntry& entry, const std::vector<int>& wanted) -> absl::Status {
          for (const int file : wanted) {
            ++downloads_;
            ASSIGN_OR_RETURN(const auto partial, entry.Begin(file, 0));
            RETURN_IF_ERROR(partial->Write(0, delivered.empty() ? contents : delivered));
            RETURN_IF_ERROR(entry.Finish(file, *partial));
          }
          return absl::OkStatus();
        });
  }

  bool Holds(const std::string& contents) const {
    return Exists(options_.folder / Sha256Of(contents));
  }

  // It has room for two entries that nobody uses.
  const CacheOptions options_{TestDir() / "cache", 4 * 4096};
  std::atomic<int> downloads_ = 0;
};

TEST_F(CacheTest, FetchesOnlyWhatIsDamagedAndRemovesStrays) {
  for (const bool hashed : {true, false}) {
    const std::string contents = hashed ? "upload" : "object";
    const Path files = Open(contents, hashed).value()->files();
    downloads_ = 0;
    ASSERT_OK(WriteFile(files / "in/b", "damage"));
    ASSERT_OK(WriteFile(files / "in/stray", ""));
    ASSERT_OK(Open(contents, hashed));
    EXPECT_EQ(downloads_, 1);
    EXPECT_EQ(ReadFile(files / "in/b").value(), contents);
    EXPECT_FALSE(Exists(files / "in/stray"));
  }
  EXPECT_ERROR(Open("right", true, "wrong"), "a does not match its SHA-256");
}

TEST_F(CacheTest, UsersWhoComeTogetherDownloadOnce) {
  std::vector<std::future<absl::Status>> users(8);
  for (auto& user : users)
    user = std::async(std::launch::async, [&] { return Open("shared").status(); });
  for (auto& user : users) EXPECT_OK(user.get());
  EXPECT_EQ(downloads_, 2);
}

TEST_F(CacheTest, KeepsWhatIsInUseAndTheNewestOfTheRest) {
  const auto in_use = Open("1").value();
  for (const char* contents : {"2", "3", "2", "4"}) ASSERT_OK(Open(contents));
  EXPECT_TRUE(Holds("1") && Holds("2") && Holds("4"));
  EXPECT_FALSE(Holds("3"));
}

}  // namespace
}  // namespace tandem
