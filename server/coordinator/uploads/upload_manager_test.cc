#include "server/coordinator/uploads/upload_manager.h"

#include "common/base/sha256.h"
#include "common/store/directory_store.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

// Contents by name.
using Files = std::map<std::string, std::string>;

std::string Kib(int count, char fill) { return std::string(count << 10, fill); }

OfferRequest OfferOf(const Files& files) {
  UploadManifest manifest;
  for (const auto& [name, contents] : files) {
    UploadManifest::File& file = *manifest.add_files();
    file.set_name(name);
    file.set_size(std::ssize(contents));
    file.set_sha256(Sha256Of(contents));
  }
  OfferRequest request;
  request.set_manifest(manifest.SerializeAsString());
  return request;
}

UploadId IdOf(const Files& files, const std::string& owner = "ann") {
  return UploadId::Of(owner, Sha256Of(OfferOf(files).manifest())).value();
}

Job JobOn(const Files& files) {
  return Parse<Job>(absl::StrCat("data { train: 'upload://", IdOf(files).hash, "/x' }"));
}

FileSlice Slice(int file, int64_t offset, const std::string& data) {
  FileSlice slice;
  slice.mutable_start()->set_file(file);
  slice.mutable_start()->set_offset(offset);
  slice.set_data(data);
  return slice;
}

class UploadManagerTest : public testing::Test {
 protected:
  UploadManagerTest() { Restart(); }

  // One upload may have 32 KiB, and all together 64.
  void Restart() {
    ServerConfig config;
    config.set_state_dir(TestDir());
    config.set_upload_gb(1.0 / (1 << 15));
    config.set_uploads_gb(1.0 / (1 << 14));
    manager_.emplace(config, store_.get(), [this] { return in_use_; });
  }

  // Returns how many bytes had to be sent.
  absl::StatusOr<int64_t> Upload(const Files& files, const std::string& owner = "ann") {
    ASSIGN_OR_RETURN(const OfferResponse answer, manager_->Offer(owner, OfferOf(files)));
    int64_t sent = 0;
    for (const FileOffset& start : answer.missing()) {
      const std::string rest =
          std::next(files.begin(), start.file())->second.substr(start.offset());
      ASSIGN_OR_RETURN(const auto receiver, manager_->Receive(IdOf(files, owner)));
      RETURN_IF_ERROR(receiver->Take(Slice(start.file(), start.offset(), rest)));
      sent += std::ssize(rest);
    }
    EXPECT_TRUE(manager_->Offer(owner, OfferOf(files)).value().missing().empty());
    return sent;
  }

  absl::StatusOr<std::string> Fetch(const Files& files, int file, int64_t offset = 0) {
    FetchRequest request;
    *request.add_files() = Slice(file, offset, "").start();
    std::string bytes;
    RETURN_IF_ERROR(manager_->Fetch(IdOf(files), request, [&](const FileSlice& slice) {
      EXPECT_EQ(slice.start().offset(), offset + std::ssize(bytes));
      bytes += slice.data();
      return absl::OkStatus();
    }));
    return bytes;
  }

  bool Has(const Files& files) { return Fetch(files, 0).ok(); }

  static std::vector<Path> StoredFiles() {
    std::vector<Path> paths;
    for (const Path& path : std::filesystem::recursive_directory_iterator(TestDir())) {
      if (path.parent_path().parent_path().filename() == "files") paths.push_back(path);
    }
    return paths;
  }

  const std::unique_ptr<Store> store_ = NewDirectoryStore(TestDir());
  std::set<UploadId> in_use_;
  std::optional<UploadManager> manager_;
};

TEST_F(UploadManagerTest, AsksOnlyForWhatTheOwnerHasNotSentBefore) {
  const Files files = {{"a", "first"}, {"copy", "first"}, {"empty", ""}};
  EXPECT_EQ(Upload(files).value(), 5);
  Restart();
  EXPECT_OK(manager_->PinFor("ann", JobOn(files)));
  EXPECT_EQ(Upload(files).value(), 0);
  EXPECT_EQ(Upload({{"b", "first"}, {"c", "new"}}).value(), 3);
  EXPECT_EQ(Fetch(files, 1, 2).value(), "rst");
  EXPECT_EQ(Fetch(files, 2).value(), "");
  EXPECT_ERROR(Fetch(files, 3), "has no byte 0 of a file 3");

  EXPECT_ERROR(manager_->PinFor("bob", JobOn(files)), "the job's owner has no upload");
  EXPECT_ERROR(manager_->Receive(IdOf(files, "bob")), "has not been offered");
  EXPECT_EQ(Upload(files, "bob").value(), 5);
}

TEST_F(UploadManagerTest, ABrokenTransferGoesOnAlsoAfterARestart) {
  const Files files = {{"a", "0123456789"}};
  ASSERT_OK(manager_->Offer("ann", OfferOf(files)));
  {
    const auto receiver = manager_->Receive(IdOf(files)).value();
    ASSERT_OK(receiver->Take(Slice(0, 0, "0123")));
    EXPECT_ERROR(manager_->Receive(IdOf(files)), "another sender");
  }
  EXPECT_ERROR(manager_->PinFor("ann", JobOn(files)), "has no upload");
  Restart();
  EXPECT_EQ(Upload(files).value(), 6);
  EXPECT_EQ(Fetch(files, 0).value(), "0123456789");
  EXPECT_TRUE(std::filesystem::is_empty(TestDir() / "incoming"));
}

TEST_F(UploadManagerTest, StoresNothingOfASenderWhoLies) {
  EXPECT_ERROR(Upload({{"big", Kib(33, 'x')}}), "the coordinator takes at most 32.0 KiB");
  EXPECT_ERROR(Upload({{"../record.pb", "x"}}), "is not a relative path");
  Files many;
  for (int i = 0; i < 9; ++i) many[absl::StrCat(i)] = "";
  EXPECT_ERROR(Upload(many), "the upload has 36.0 KiB");

  const Files files = {{"a", "true"}};
  ASSERT_OK(manager_->Offer("ann", OfferOf(files)));
  const auto send = [&](const FileSlice& slice) {
    return manager_->Receive(IdOf(files)).value()->Take(slice);
  };
  EXPECT_ERROR(send(Slice(0, 0, Kib(100, 'x'))), "a is longer than the 4 bytes that were stated");
  EXPECT_ERROR(send(Slice(0, int64_t{1} << 40, "x")), "cannot go on from byte");
  EXPECT_ERROR(send(Slice(0, 0, "lies")), "a does not match its SHA-256");
  EXPECT_ERROR(send(Slice(-1, 0, "true")), "has no file number -1");
  EXPECT_THAT(StoredFiles(), testing::IsEmpty());
  EXPECT_EQ(Upload(files).value(), 4);
}

TEST_F(UploadManagerTest, MakesRoomByRemovingTheOldestThatIsNotInUse) {
  std::vector<Files> uploads;
  for (const char fill : {'0', '1', '2', '3', '4', '5'}) uploads.push_back({{"x", Kib(16, fill)}});
  for (int i = 0; i < 4; ++i) ASSERT_OK(Upload(uploads[i]));
  in_use_ = {IdOf(uploads[0])};
  ASSERT_OK(manager_->PinFor("ann", JobOn(uploads[1])));
  Restart();
  ASSERT_OK(Upload(uploads[4]));
  EXPECT_THAT(uploads, testing::Contains(testing::Truly([&](auto& u) { return Has(u); })).Times(4));
  EXPECT_FALSE(Has(uploads[2]));
  EXPECT_EQ(StoredFiles().size(), 4);

  const auto pins = manager_->PinFor("ann", JobOn(uploads[1])).value();
  in_use_.insert(IdOf(uploads[3]));
  OfferRequest request = OfferOf(uploads[5]);
  request.add_keep(IdOf(uploads[4]).hash);
  EXPECT_ERROR(manager_->Offer("ann", request), "those in use have 64.0 KiB");
  EXPECT_TRUE(Has(uploads[4]));
}

TEST_F(UploadManagerTest, KeepsTheFilesThatARemovedUploadSharesWithTheNewOne) {
  const Files old = {{"a", Kib(16, 'a')}, {"b", Kib(16, 'b')}};
  ASSERT_OK(Upload(old));
  ASSERT_OK(Upload({{"c", Kib(32, 'c')}}));
  EXPECT_EQ(Upload({{"a", Kib(16, 'a')}, {"b", "changed"}}).value(), 7);
  EXPECT_ERROR(manager_->PinFor("ann", JobOn(old)), "removed to make room");
  EXPECT_EQ(StoredFiles().size(), 3);
}

TEST_F(UploadManagerTest, TheNextUploadMendsAFileThatWasDamagedInTheStore) {
  const Files files = {{"a", "sound"}};
  ASSERT_OK(Upload(files));
  ASSERT_OK(WriteFile(StoredFiles().at(0), "Sound"));
  EXPECT_ERROR(Fetch(files, 0), "the coordinator's copy of a is damaged");
  EXPECT_EQ(Upload(files).value(), 5);
  EXPECT_EQ(Fetch(files, 0).value(), "sound");
}

}  // namespace
}  // namespace tandem
