#include "server/coordinator/storage/checkpoint_store.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "common/checkpoint/checkpoint.h"
#include "common/checkpoint/safetensors.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "common/store/directory_store.h"
#include "common/store/s3_store.h"

namespace tandem {
namespace {

using absl::StrCat;

// Names come from members, and become parts of paths.
absl::Status CheckName(const std::string& name) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (!name.empty() && name.size() < 200 && name[0] != '.' && std::ranges::all_of(name, is_plain))
    return absl::OkStatus();
  return Invalid("that is no name of a checkpoint or of its file");
}

// Whatever else someone has put beside the checkpoints is left alone.
bool IsCheckpoint(const std::string& name) {
  return name.size() == CheckpointName(0).size() &&
         name.find_first_not_of("0123456789-") == std::string::npos;
}

// Marks a checkpoint that must not take a sound one's place among those kept.
constexpr const char* kDamagedFile = "damaged";

absl::Status ReadWholeTable(const CheckpointReader& reader,
                            absl::FunctionRef<absl::Status(const RowBlock&)> take) {
  return reader.ReadTable([](const Manifest::TablePart& /*part*/) { return true; }, take);
}

// All the keys, and then all the values without their optimizer's state.
absl::Status WriteTable(const CheckpointReader& reader, Store::Take take) {
  RETURN_IF_ERROR(
      ReadWholeTable(reader, [&](const RowBlock& block) { return take(block.key_bytes()); }));
  const size_t row_bytes = reader.manifest().layout().table().width() * sizeof(float);
  return ReadWholeTable(reader, [&](const RowBlock& block) {
    const std::string_view rows = block.value_bytes();
    std::string bytes;
    for (size_t at = 0; at < rows.size(); at += rows.size() / block.keys.size())
      bytes += rows.substr(at, row_bytes);
    return take(bytes);
  });
}

// The files that a checkpoint shares with earlier ones, by the names of their folders.
using SharedFiles = std::map<std::string, std::set<std::string>>;

void AddSharedFiles(const Manifest& manifest, SharedFiles& files) {
  for (Manifest::TablePart part : manifest.table_parts()) {
    if (part.checkpoint() == 0) continue;
    const std::string folder = CheckpointName(part.checkpoint());
    part.clear_checkpoint();
    files[folder].insert(FileOf(part));
  }
}

}  // namespace

absl::StatusOr<CheckpointStore> CheckpointStore::Open(const std::string& job_id, const Job& job,
                                                      std::shared_ptr<Store> own) {
  const std::string& place = job.checkpoint().store();
  if (place.empty()) return CheckpointStore(std::move(own), job_id);
  if (place.starts_with("/")) return CheckpointStore(NewDirectoryStore(place), job_id);
  // Few tries, since a submission waits for Claim, and the other calls' callers try again.
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store, OpenS3Store(place, {.tries = 7}));
  return CheckpointStore(std::move(store), job_id);
}

absl::Status CheckpointStore::Claim(uint64_t cluster) const {
  const std::string key = job_ + "cluster";
  const std::string mark = StrCat(absl::Hex(cluster, absl::kZeroPad16), "\n");
  absl::Status created = store_->Create(key, mark);
  if (!absl::IsAlreadyExists(created)) return created;
  ASSIGN_OR_RETURN(const std::string found, store_->Get(key));
  return found == mark ? absl::OkStatus()
                       : Invalid(store_->Describe(job_), " belongs to another cluster's job");
}

absl::Status CheckpointStore::PutPart(const CheckpointPiece& piece) const {
  const std::string file = piece.has_part() ? FileOf(piece.part()) : FileOf(piece.table_part());
  RETURN_IF_ERROR(CheckName(file));
  return store_->Put(StrCat(folder_, CheckpointName(piece.number()), "/", file), piece.data());
}

absl::Status CheckpointStore::PutManifest(uint64_t number, const Manifest& manifest) const {
  SharedFiles shared;
  AddSharedFiles(manifest, shared);
  for (const auto& [name, needed] : shared) {
    ASSIGN_OR_RETURN(const std::vector<std::string> files,
                     store_->List(StrCat(folder_, name, "/")));
    if (!std::ranges::includes(files, needed)) {
      return absl::DataLossError(StrCat("rows that it builds on are missing from ",
                                        store_->Describe(folder_ + name),
                                        ", so the next one will be whole"));
    }
  }
  return store_->Put(StrCat(folder_, CheckpointName(number), "/", kManifestFile),
                     EncodeManifest(manifest));
}

absl::StatusOr<std::string> CheckpointStore::Get(const std::string& checkpoint,
                                                 const std::string& file) const {
  std::pair<std::string, std::string> place(checkpoint, file);
  if (file.starts_with("../"))
    place = absl::StrSplit(std::string_view(file).substr(3), absl::MaxSplits('/', 1));
  RETURN_IF_ERROR(CheckName(place.first));
  RETURN_IF_ERROR(CheckName(place.second));
  return store_->Get(StrCat(folder_, place.first, "/", place.second));
}

absl::StatusOr<CheckpointReader> CheckpointStore::OpenReader(const std::string& name) const {
  return CheckpointReader::Open([this, name](const std::string& file) { return Get(name, file); });
}

absl::StatusOr<std::optional<FoundCheckpoint>> CheckpointStore::FindNewest(
    std::vector<std::string>& skipped) const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, store_->List(folder_));
  for (const std::string& name : std::views::reverse(names)) {
    if (!IsCheckpoint(name)) continue;
    const absl::StatusOr<CheckpointReader> reader = OpenReader(name);
    const absl::Status status = reader.ok() ? reader->Verify() : reader.status();
    if (status.ok()) return FoundCheckpoint{name, reader->manifest()};
    const std::string checkpoint = "checkpoint " + store_->Describe(folder_ + name);
    if (absl::IsDataLoss(status)) {
      store_->Put(StrCat(folder_, name, "/", kDamagedFile), "").IgnoreError();
      skipped.push_back(StrCat(checkpoint, " is damaged and was passed over: ", status.message()));
    } else if (!absl::IsNotFound(status)) {
      return WithContext(checkpoint, status);
    }
  }
  if (skipped.empty()) return std::nullopt;
  return Invalid("every checkpoint in ", store_->Describe(folder_), " is damaged; start a new job");
}

absl::Status CheckpointStore::ReadModel(Store::Take take) const {
  std::vector<std::string> skipped;
  ASSIGN_OR_RETURN(const std::optional<FoundCheckpoint> found, FindNewest(skipped));
  if (!found.has_value())
    return absl::NotFoundError("there is no checkpoint in " + store_->Describe(folder_));
  ASSIGN_OR_RETURN(const CheckpointReader reader, OpenReader(found->name));
  const Manifest& manifest = reader.manifest();
  int64_t rows = 0;
  RETURN_IF_ERROR(ReadWholeTable(reader, [&](const RowBlock& block) {
    rows += std::ssize(block.keys);
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(
      take(SafetensorsHeader(manifest.layout(), CardFor(manifest.job(), manifest.schema()), rows)));
  RETURN_IF_ERROR(WriteTable(reader, take));
  std::vector<float> values;
  for (int64_t offset = 0, count = ValueCount(manifest.layout()); offset < count;
       offset += kLargestChunk) {
    values.assign(std::min<int64_t>(kLargestChunk, count - offset), 0);
    RETURN_IF_ERROR(reader.Read("model", std::nullopt, offset, absl::MakeSpan(values)));
    RETURN_IF_ERROR(
        take({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}));
  }
  return absl::OkStatus();
}

absl::Status CheckpointStore::Prune(uint64_t number, int keep) const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, store_->List(folder_));
  // The checkpoints that stay and whose manifests are yet to be read, and the files that the others
  // that stay need.
  std::vector<std::string> unread;
  SharedFiles shared;
  for (const std::string& name : std::views::reverse(names)) {
    if (!IsCheckpoint(name)) continue;
    if (name > CheckpointName(number)) {
      unread.push_back(name);
      continue;
    }
    const std::string folder = StrCat(folder_, name, "/");
    ASSIGN_OR_RETURN(const std::vector<std::string> files, store_->List(folder));
    if (std::ranges::binary_search(files, kManifestFile) && keep > 0) {
      if (!std::ranges::binary_search(files, kDamagedFile)) --keep;
      unread.push_back(name);
      continue;
    }
    for (const std::string& later : std::exchange(unread, {})) {
      const absl::StatusOr<CheckpointReader> reader = OpenReader(later);
      if (reader.ok()) {
        AddSharedFiles(reader->manifest(), shared);
      } else if (!absl::IsNotFound(reader.status()) && !absl::IsDataLoss(reader.status())) {
        return reader.status();
      }
    }
    // First, so that what is left at any moment is unfinished and not damaged.
    RETURN_IF_ERROR(store_->Remove(folder + kManifestFile));
    const std::set<std::string>& needed = shared[name];
    for (const std::string& file : files) {
      if (!needed.contains(file)) RETURN_IF_ERROR(store_->Remove(folder + file));
    }
    if (needed.empty()) RETURN_IF_ERROR(store_->Remove(folder_ + name));
  }
  return absl::OkStatus();
}

}  // namespace tandem
