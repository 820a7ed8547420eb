#include "server/coordinator/storage/model_assembly.h"

#include <algorithm>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"

namespace tandem {

ModelAssembly::ModelAssembly(Plan plan, ModelCard card, Path path, Keep keep)
    : plan_(std::move(plan)),
      path_(std::move(path)),
      card_(std::move(card)),
      keep_(std::move(keep)),
      written_(plan_.chunks_size()),
      shards_(TableShards(plan_)),
      missing_(plan_.chunks_size()) {}

absl::Status ModelAssembly::Check(const ModelPiece& piece) const {
  if (!piece.error().empty()) return absl::AbortedError(piece.error());
  const size_t bytes = piece.values().size();
  if (const int chunk = piece.chunk(); !piece.has_rows()) {
    if (chunk >= 0 && chunk < plan_.chunks_size() &&
        bytes == plan_.chunks(chunk).size() * sizeof(float))
      return absl::OkStatus();
    return Invalid("the model has no chunk ", chunk, " of ", bytes, " bytes");
  }
  const ModelPiece::Rows& rows = piece.rows();
  if (rows.owner() < 0 || rows.owner() >= std::ssize(shards_) || rows.total() < 0 ||
      rows.total() > UINT32_MAX ||
      rows.total() != shards_[rows.owner()].rows.value_or(rows.total()) ||
      rows.first() > std::min(shards_[rows.owner()].written, rows.total() - rows.keys_size()) ||
      bytes != sizeof(float) * rows.keys_size() * plan_.layout().table().width()) {
    return Invalid("those rows have no place in the model's table");
  }
  return absl::OkStatus();
}

absl::Status ModelAssembly::Begin() {
  for (Shard& shard : shards_)
    shard.first = std::exchange(stored_.table_rows, stored_.table_rows + *shard.rows);
  missing_ += stored_.table_rows;
  const std::string header = SafetensorsHeader(plan_.layout(), card_, stored_.table_rows);
  header_bytes_ = std::ssize(header);
  RETURN_IF_ERROR(MakeDirectories(path_.parent_path()));
  ASSIGN_OR_RETURN(file_, AtomicFile::Create(path_, kPrivateFile));
  return file_->WriteAt(0, header);
}

absl::Status ModelAssembly::WriteChunk(const ModelPiece& piece) {
  if (written_[piece.chunk()]) return absl::OkStatus();
  const std::string& values = piece.values();
  const int64_t offset = plan_.chunks(piece.chunk()).offset();
  const int64_t table_bytes = stored_.table_rows * (8 + 4 * plan_.layout().table().width());
  RETURN_IF_ERROR(file_->WriteAt(header_bytes_ + table_bytes + 4 * offset, values));
  stored_.hash += HashParameters(
      offset, {reinterpret_cast<const float*>(values.data()), values.size() / sizeof(float)});
  written_[piece.chunk()] = true;
  --missing_;
  return absl::OkStatus();
}

absl::Status ModelAssembly::WriteRows(const ModelPiece& piece) {
  const absl::Span<const uint64_t> keys = piece.rows().keys();
  Shard& shard = shards_[piece.rows().owner()];
  if (piece.rows().first() != shard.written) return absl::OkStatus();
  const int64_t first = shard.first + shard.written;
  RETURN_IF_ERROR(file_->WriteAt(header_bytes_ + 8 * first,
                                 {reinterpret_cast<const char*>(keys.data()), 8 * keys.size()}));
  RETURN_IF_ERROR(file_->WriteAt(
      header_bytes_ + 8 * stored_.table_rows + 4 * first * plan_.layout().table().width(),
      piece.values()));
  stored_.table_hash += HashRows(keys, piece.values());
  shard.written += std::ssize(keys);
  missing_ -= std::ssize(keys);
  return absl::OkStatus();
}

absl::StatusOr<std::optional<StoredFile>> ModelAssembly::Add(const ModelPiece& piece) {
  std::unique_lock lock(mutex_);
  RETURN_IF_ERROR(Check(piece));
  if (piece.has_rows()) shards_[piece.rows().owner()].rows = piece.rows().total();
  counted_.notify_all();
  const auto all_counted = [this] {
    return std::ranges::all_of(shards_, [](const Shard& shard) { return shard.rows.has_value(); });
  };
  if (!counted_.wait_for(lock, Seconds(1), all_counted)) return TooEarly();
  if (abandoned_ || missing_ == 0) return std::nullopt;
  if (header_bytes_ == 0) RETURN_IF_ERROR(Begin());
  if (file_ == nullptr) return std::nullopt;
  RETURN_IF_ERROR(piece.has_rows() ? WriteRows(piece) : WriteChunk(piece));
  if (missing_ > 0 || abandoned_) return std::nullopt;
  RETURN_IF_ERROR(keep_([this] {
    return abandoned_ ? absl::AbortedError("that model is no longer wanted") : file_->Commit();
  }));
  return stored_;
}

}  // namespace tandem
