#include "server/coordinator/storage/checkpoint_store.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"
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

// All the keys, and then all the values without their optimizer's state.
absl::Status ReadTable(const CheckpointReader& reader, Store::Take take) {
  const size_t row_bytes = reader.manifest().layout().table().width() * sizeof(float);
  for (const bool keys : {true, false}) {
    for (const Manifest::TablePart& part : reader.manifest().table_parts()) {
      ASSIGN_OR_RETURN(const RowBlock block, reader.ReadRows(part));
      std::string bytes(keys ? block.key_bytes() : "");
      for (size_t i = 0; !keys && i < block.keys.size(); ++i)
        bytes += block.value_bytes().substr(i * part.floats() * sizeof(float), row_bytes);
      RETURN_IF_ERROR(take(bytes));
    }
  }
  return absl::OkStatus();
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
  return store_->Put(StrCat(folder_, CheckpointName(number), "/", kManifestFile),
                     EncodeManifest(manifest));
}

absl::StatusOr<std::string> CheckpointStore::Get(const std::string& checkpoint,
                                                 const std::string& file) const {
  RETURN_IF_ERROR(CheckName(checkpoint));
  RETURN_IF_ERROR(CheckName(file));
  return store_->Get(StrCat(folder_, checkpoint, "/", file));
}

absl::StatusOr<std::optional<FoundCheckpoint>> CheckpointStore::FindNewest(
    std::vector<std::string>& skipped) const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, store_->List(folder_));
  for (const std::string& name : std::views::reverse(names)) {
    if (!IsCheckpoint(name)) continue;
    const absl::StatusOr<CheckpointReader> reader =
        CheckpointReader::Open([&](const std::string& file) { return Get(name, file); });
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
  ASSIGN_OR_RETURN(
      const CheckpointReader reader,
      CheckpointReader::Open([&](const std::string& file) { return Get(found->name, file); }));
  const Manifest& manifest = reader.manifest();
  int64_t rows = 0;
  for (const Manifest::TablePart& part : manifest.table_parts()) rows += part.rows();
  RETURN_IF_ERROR(
      take(SafetensorsHeader(manifest.layout(), CardFor(manifest.job(), manifest.schema()), rows)));
  RETURN_IF_ERROR(ReadTable(reader, take));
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
  for (const std::string& name : std::views::reverse(names)) {
    if (!IsCheckpoint(name) || name > CheckpointName(number)) continue;
    const std::string folder = StrCat(folder_, name, "/");
    ASSIGN_OR_RETURN(const std::vector<std::string> files, store_->List(folder));
    if (std::ranges::binary_search(files, kManifestFile) && keep > 0) {
      if (!std::ranges::binary_search(files, kDamagedFile)) --keep;
      continue;
    }
    // First, so that what is left at any moment is unfinished and not damaged.
    RETURN_IF_ERROR(store_->Remove(folder + kManifestFile));
    for (const std::string& file : files) RETURN_IF_ERROR(store_->Remove(folder + file));
    RETURN_IF_ERROR(store_->Remove(folder_ + name));
  }
  return absl::OkStatus();
}

}  // namespace tandem
