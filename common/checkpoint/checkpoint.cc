#include "common/checkpoint/checkpoint.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/message_differencer.h"

namespace tandem {
namespace {

using google::protobuf::util::MessageDifferencer;

// The newest, which only a checkpoint that refers to an earlier one's files needs.
constexpr int kFormatVersion = 2;
constexpr size_t kBytesInPart = 1 << 20;

size_t ValuesFor(size_t bytes) { return (bytes + sizeof(float) - 1) / sizeof(float); }

bool HoldsBytes(const Manifest::Part& part) {
  return part.array() == kGuestState || part.array() == kGuestOptimizerState ||
         part.array() == kGuestOwnState;
}

uint64_t Checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string Trailer(std::string_view bytes) { return absl::StrFormat("%016x", Checksum(bytes)); }

absl::Status Damaged(std::string_view file) {
  return absl::DataLossError(absl::StrCat(file, " does not match its checksum"));
}

absl::Status CheckFinite(const std::vector<float>& values, const std::string& file) {
  if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    return absl::OkStatus();
  return absl::OutOfRangeError(file + " would hold a NaN or an infinity");
}

std::string OneLine(const ModelConfig& model) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  if (printer.PrintToString(model, &text)) absl::StripAsciiWhitespace(&text);
  return text;
}

std::string TensorAt(const Layout& layout, int index) {
  if (index >= layout.tensors_size()) return "nothing";
  const Layout::Tensor& tensor = layout.tensors(index);
  return absl::StrCat(tensor.name(), " [", absl::StrJoin(tensor.shape(), ", "), "]");
}

}  // namespace

std::string CheckpointName(uint64_t number) {
  return absl::StrFormat("%06d-%010d", number >> 32, number & 0xffffffff);
}

std::string FileOf(const Manifest::Part& part) {
  return absl::StrCat(part.array(), part.has_rank() ? absl::StrCat("-of-", part.rank()) : "",
                      "-at-", part.offset(), ".f32");
}

std::string FileOf(const Manifest::TablePart& part) {
  return absl::StrCat(part.checkpoint() == 0 ? "" : "../" + CheckpointName(part.checkpoint()) + "/",
                      "table-of-", part.range(), "-part-", part.index(), ".rows");
}

bool IsOfModel(const Manifest::Part& part) {
  return part.array() == "model" || part.array() == "best" || part.array() == kGuestState;
}

void InheritTableParts(const Manifest& base, uint64_t number, Manifest& manifest) {
  const std::set<int> ranges(manifest.incremental_ranges().begin(),
                             manifest.incremental_ranges().end());
  manifest.clear_incremental_ranges();
  for (const Manifest::TablePart& part : base.table_parts()) {
    if (!ranges.contains(part.range())) continue;
    Manifest::TablePart& inherited = *manifest.add_table_parts() = part;
    if (part.checkpoint() == 0) inherited.set_checkpoint(number);
  }
}

std::string EncodeManifest(Manifest manifest) {
  const bool refers = std::ranges::any_of(manifest.table_parts(), &Manifest::TablePart::checkpoint);
  manifest.set_format_version(refers ? kFormatVersion : 1);
  const std::string bytes = manifest.SerializeAsString();
  return bytes + Trailer(bytes);
}

float* CheckpointShare::Add(std::string_view array, std::optional<int> rank, int64_t offset,
                            int size) {
  Manifest::Part& part = *manifest.add_parts();
  part.set_array(array);
  if (rank.has_value()) part.set_rank(*rank);
  part.set_offset(offset);
  part.set_size(size);
  return values.emplace_back(size).data();
}

void CheckpointShare::AddBytes(std::string_view array, std::optional<int> rank,
                               std::string_view bytes) {
  for (size_t at = 0; at < bytes.size(); at += kBytesInPart) {
    const std::string_view piece = bytes.substr(at, kBytesInPart);
    std::memcpy(Add(array, rank, static_cast<int64_t>(at / sizeof(float)),
                    static_cast<int>(ValuesFor(piece.size()))),
                piece.data(), piece.size());
  }
}

absl::StatusOr<std::string_view> CheckpointShare::Seal(int part) {
  Manifest::Part& entry = *manifest.mutable_parts(part);
  if (!HoldsBytes(entry)) RETURN_IF_ERROR(CheckFinite(values[part], FileOf(entry)));
  const std::string_view bytes(reinterpret_cast<const char*>(values[part].data()),
                               values[part].size() * sizeof(float));
  entry.set_checksum(Checksum(bytes));
  return bytes;
}

Manifest CheckpointShare::ModelOnly() const {
  Manifest model;
  model.set_model_only(true);
  if (manifest.has_progress()) *model.mutable_progress() = manifest.progress();
  for (const Manifest::Part& part : manifest.parts()) {
    if (IsOfModel(part)) *model.add_parts() = part;
  }
  *model.mutable_table_parts() = manifest.table_parts();
  *model.mutable_incremental_ranges() = manifest.incremental_ranges();
  return model;
}

int64_t CheckpointShare::TotalBytes() const {
  int64_t floats = 0;
  for (const Manifest::Part& part : manifest.parts()) floats += part.size();
  // A key takes the room of two values.
  if (rows.has_value() && !manifest.table_parts().empty())
    floats += rows->rows * (2 + manifest.table_parts(0).floats());
  return floats * int64_t{sizeof(float)};
}

absl::StatusOr<std::string> CheckpointShare::NextRows() {
  const RowBlock block = rows.has_value() ? rows->next() : RowBlock();
  if (block.keys.empty()) return "";
  Manifest::TablePart& part = *manifest.add_table_parts();
  part.set_range(block.range);
  part.set_ranges(rows->ranges);
  part.set_index(manifest.table_parts_size() - 1);
  part.set_rows(static_cast<int>(block.keys.size()));
  part.set_floats(static_cast<int>(block.values.size() / block.keys.size()));
  RETURN_IF_ERROR(CheckFinite(block.values, FileOf(part)));
  std::string bytes = absl::StrCat(block.key_bytes(), block.value_bytes());
  part.set_checksum(Checksum(bytes));
  return bytes;
}

CheckpointReader::CheckpointReader(Files files, Manifest manifest)
    : files_(std::move(files)), manifest_(std::move(manifest)) {
  for (int i = 0; i < manifest_.parts_size(); ++i) {
    const Manifest::Part& part = manifest_.parts(i);
    parts_[{part.array(), part.has_rank() ? part.rank() : -1, part.offset() + part.size()}] = i;
  }
}

absl::StatusOr<CheckpointReader> CheckpointReader::Open(Files files) {
  ASSIGN_OR_RETURN(const std::string file, files(kManifestFile));
  const std::string_view body(file.data(), std::max<size_t>(file.size(), 16) - 16);
  Manifest manifest;
  if (!file.ends_with(Trailer(body)) || !manifest.ParseFromString(body))
    return Damaged(kManifestFile);
  if (manifest.format_version() > kFormatVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("has format version ", manifest.format_version(),
                     " and this release reads up to ", kFormatVersion, "; use a newer release"));
  }
  return CheckpointReader(std::move(files), std::move(manifest));
}

absl::StatusOr<std::string> CheckpointReader::ReadFile(const std::string& name, size_t size,
                                                       uint64_t checksum) const {
  absl::StatusOr<std::string> bytes = files_(name);
  if (absl::IsNotFound(bytes.status())) return absl::DataLossError(name + " is missing");
  if (bytes.ok() && (bytes->size() != size || Checksum(*bytes) != checksum)) return Damaged(name);
  return bytes;
}

absl::StatusOr<std::string> CheckpointReader::ReadPart(const Manifest::Part& part) const {
  return ReadFile(FileOf(part), part.size() * sizeof(float), part.checksum());
}

absl::StatusOr<RowBlock> CheckpointReader::ReadRows(const Manifest::TablePart& part) const {
  if (part.rows() < 1 || part.floats() < 1) return Damaged(kManifestFile);
  const size_t key_bytes = part.rows() * sizeof(uint64_t);
  const size_t value_bytes = part.rows() * sizeof(float) * part.floats();
  ASSIGN_OR_RETURN(const std::string bytes,
                   ReadFile(FileOf(part), key_bytes + value_bytes, part.checksum()));
  RowBlock block{std::vector<uint64_t>(part.rows()),
                 std::vector<float>(value_bytes / sizeof(float))};
  std::memcpy(block.keys.data(), bytes.data(), key_bytes);
  std::memcpy(block.values.data(), &bytes[key_bytes], value_bytes);
  return block;
}

absl::Status CheckpointReader::ReadTable(
    absl::FunctionRef<bool(const Manifest::TablePart&)> wanted,
    absl::FunctionRef<absl::Status(const RowBlock&)> take) const {
  std::map<int, std::vector<const Manifest::TablePart*>> ranges;
  for (const Manifest::TablePart& part : manifest_.table_parts()) {
    if (wanted(part)) ranges[part.range()].push_back(&part);
  }
  for (auto& [range, parts] : ranges) {
    // The newest first. The checkpoint's own parts have the number 0, which wraps to the largest.
    std::ranges::stable_sort(parts, std::greater(), [](const Manifest::TablePart* part) {
      return part->checkpoint() - 1;
    });
    absl::flat_hash_set<uint64_t> taken;
    for (const Manifest::TablePart* part : parts) {
      ASSIGN_OR_RETURN(RowBlock block, ReadRows(*part));
      const bool oldest = part->checkpoint() == parts.back()->checkpoint();
      const size_t floats = part->floats();
      size_t kept = 0;
      for (size_t i = 0; i < block.keys.size(); ++i) {
        if (oldest ? taken.contains(block.keys[i]) : !taken.insert(block.keys[i]).second) continue;
        block.keys[kept] = block.keys[i];
        std::memmove(&block.values[kept++ * floats], &block.values[i * floats],
                     floats * sizeof(float));
      }
      block.keys.resize(kept);
      block.values.resize(kept * floats);
      if (kept > 0) RETURN_IF_ERROR(take(block));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckpointReader::Verify() const {
  for (const Manifest::Part& part : manifest_.parts()) RETURN_IF_ERROR(ReadPart(part).status());
  for (const Manifest::TablePart& part : manifest_.table_parts())
    RETURN_IF_ERROR(ReadRows(part).status());
  return absl::OkStatus();
}

absl::Status CheckpointReader::Read(std::string_view array, std::optional<int> rank, int64_t offset,
                                    absl::Span<float> values) const {
  const int64_t end = offset + std::ssize(values);
  const auto after = [&](int64_t place) {
    return parts_.upper_bound({std::string(array), rank.value_or(-1), place});
  };
  for (auto next = after(offset), stop = after(INT64_MAX); next != stop; ++next) {
    const Manifest::Part& part = manifest_.parts(next->second);
    if (part.offset() >= end) break;
    ASSIGN_OR_RETURN(const std::string bytes, ReadPart(part));
    const int64_t first = std::max(offset, part.offset());
    std::memcpy(&values[first - offset], &bytes[(first - part.offset()) * sizeof(float)],
                (std::min(end, part.offset() + part.size()) - first) * sizeof(float));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> CheckpointReader::ReadBytes(std::string_view array,
                                                        std::optional<int> rank,
                                                        int64_t size) const {
  std::vector<float> values(ValuesFor(size));
  RETURN_IF_ERROR(Read(array, rank, 0, absl::MakeSpan(values)));
  return std::string(reinterpret_cast<const char*>(values.data()), size);
}

bool CheckpointReader::HasStateFor(const Job& job) const {
  const Job& saved = manifest_.job();
  // The rules for slow and faulty workers leave no state.
  const auto arithmetic = [](SyncConfig sync) {
    sync.clear_screen_updates();
    if (!sync.has_bsp() && !sync.has_local_sgd())
      (sync.has_osp() ? sync.mutable_osp() : sync.mutable_losp())->clear_quorum();
    return sync;
  };
  return !manifest_.model_only() &&
         MessageDifferencer::Equals(arithmetic(saved.sync()), arithmetic(job.sync())) &&
         saved.optimizer().has_sgd() == job.optimizer().has_sgd() &&
         // A user's program keeps its optimizer's state by itself.
         (job.model().has_guest() || saved.optimizer().has_muon() == job.optimizer().has_muon());
}

absl::Status CheckSameModel(const ModelConfig& saved, const ModelConfig& wanted) {
  // These settings do not change the model's tensors.
  MessageDifferencer differencer;
  differencer.set_message_field_comparison(MessageDifferencer::EQUIVALENT);
  differencer.IgnoreField(ModelConfig::Gpt::descriptor()->FindFieldByName("dropout"));
  differencer.IgnoreField(ModelConfig::Guest::descriptor()->FindFieldByName("store"));
  differencer.IgnoreField(ModelConfig::Factors::descriptor()->FindFieldByName("l2"));
  if (saved.kind_case() == wanted.kind_case() && differencer.Compare(saved, wanted))
    return absl::OkStatus();
  return Invalid("is of another model: ", OneLine(saved), ", where the job has ", OneLine(wanted));
}

std::string FirstDifference(const Layout& other, const Layout& wanted) {
  for (int i = 0; i < std::max(other.tensors_size(), wanted.tensors_size()); ++i) {
    if (TensorAt(other, i) != TensorAt(wanted, i))
      return absl::StrCat("it has ", TensorAt(other, i), " where the job has ",
                          TensorAt(wanted, i));
  }
  return "";
}

bool IsEarlierGuestLayout(const Layout& saved, const Layout& wanted) {
  const auto plain = [](const std::string& tensor) {
    return absl::StrReplaceAll(
        tensor, {{"_orig_mod.", ""}, {"_checkpoint_wrapped_module.", ""}, {"module.", ""}});
  };
  for (int i = 0; i < std::max(saved.tensors_size(), wanted.tensors_size()); ++i) {
    if (i < saved.tensors_size() ? plain(TensorAt(saved, i)) != plain(TensorAt(wanted, i))
                                 : !wanted.tensors(i).statistic())
      return false;
  }
  return !FirstDifference(saved, wanted).empty();
}

absl::Status CheckSameLayout(const Layout& saved, const Layout& wanted) {
  if (IsEarlierGuestLayout(saved, wanted)) return absl::OkStatus();
  const std::string difference = FirstDifference(saved, wanted);
  return difference.empty() ? absl::OkStatus() : Invalid("is of another model: ", difference);
}

}  // namespace tandem
