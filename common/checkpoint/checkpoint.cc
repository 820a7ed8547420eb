#include "common/checkpoint/checkpoint.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/message_differencer.h"

namespace tandem {
namespace {

using google::protobuf::util::MessageDifferencer;

constexpr int kFormatVersion = 1;

uint64_t Checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string Trailer(std::string_view bytes) { return absl::StrFormat("%016x", Checksum(bytes)); }

absl::Status Damaged(std::string_view file) {
  return absl::DataLossError(absl::StrCat(file, " does not match its checksum"));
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

std::string EncodeManifest(Manifest manifest) {
  manifest.set_format_version(kFormatVersion);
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

absl::Status CheckpointShare::Seal() {
  for (int i = 0; i < manifest.parts_size(); ++i) {
    if (!std::ranges::all_of(values[i], [](float value) { return std::isfinite(value); })) {
      return absl::OutOfRangeError(FileOf(manifest.parts(i)) + " would hold a NaN or an infinity");
    }
    manifest.mutable_parts(i)->set_checksum(Checksum(Bytes(i)));
  }
  return absl::OkStatus();
}

std::string_view CheckpointShare::Bytes(int part) const {
  return {reinterpret_cast<const char*>(values[part].data()), values[part].size() * sizeof(float)};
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

absl::StatusOr<std::string> CheckpointReader::ReadPart(const Manifest::Part& part) const {
  absl::StatusOr<std::string> bytes = files_(FileOf(part));
  if (absl::IsNotFound(bytes.status())) return absl::DataLossError(FileOf(part) + " is missing");
  if (bytes.ok() &&
      (bytes->size() != part.size() * sizeof(float) || Checksum(*bytes) != part.checksum())) {
    return Damaged(FileOf(part));
  }
  return bytes;
}

absl::Status CheckpointReader::Verify() const {
  for (const Manifest::Part& part : manifest_.parts()) RETURN_IF_ERROR(ReadPart(part).status());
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

bool CheckpointReader::HasMethodOf(const Job& job) const {
  const Job& saved = manifest_.job();
  return MessageDifferencer::Equals(saved.sync(), job.sync()) &&
         saved.optimizer().has_sgd() == job.optimizer().has_sgd();
}

absl::Status CheckSameModel(const ModelConfig& saved, const ModelConfig& wanted) {
  const auto shape = [](ModelConfig model) {
    if (model.has_gpt()) model.mutable_gpt()->clear_dropout();
    return model;
  };
  if (saved.kind_case() == wanted.kind_case() &&
      MessageDifferencer::Equivalent(shape(saved), shape(wanted))) {
    return absl::OkStatus();
  }
  return Invalid("is of another model: ", OneLine(saved), ", where the job has ", OneLine(wanted));
}

absl::Status CheckSameLayout(const Layout& saved, const Layout& wanted) {
  for (int i = 0; i < std::max(saved.tensors_size(), wanted.tensors_size()); ++i) {
    if (TensorAt(saved, i) == TensorAt(wanted, i)) continue;
    return Invalid("is of another model: it has ", TensorAt(saved, i), " where the job has ",
                   TensorAt(wanted, i));
  }
  return absl::OkStatus();
}

}  // namespace tandem
