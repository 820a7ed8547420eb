#include "server/coordinator/model_assembly.h"

#include <utility>

#include "common/base/status.h"
#include "common/sync/layout.h"

namespace tandem {

ModelAssembly::ModelAssembly(Plan plan, const ModelCard& card, Path path,
                             std::function<absl::Status()> keep)
    : plan_(std::move(plan)),
      path_(std::move(path)),
      header_(SafetensorsHeader(plan_.layout(), card)),
      keep_(std::move(keep)),
      written_(plan_.chunks_size()),
      missing_(plan_.chunks_size()) {}

absl::StatusOr<std::optional<uint64_t>> ModelAssembly::Add(int chunk, std::string_view values) {
  if (chunk < 0 || chunk >= plan_.chunks_size() ||
      values.size() != plan_.chunks(chunk).size() * sizeof(float)) {
    return Invalid("the model has no chunk ", chunk, " of ", values.size(), " bytes");
  }
  const std::scoped_lock lock(mutex_);
  if (abandoned_ || written_[chunk]) return std::nullopt;
  if (file_ == nullptr) {
    RETURN_IF_ERROR(MakeDirectories(path_.parent_path()));
    ASSIGN_OR_RETURN(file_, AtomicFile::Create(path_));
    RETURN_IF_ERROR(file_->WriteAt(0, header_));
  }
  const int64_t offset = plan_.chunks(chunk).offset();
  RETURN_IF_ERROR(file_->WriteAt(std::ssize(header_) + offset * int64_t{sizeof(float)}, values));
  hash_ += HashParameters(
      offset, {reinterpret_cast<const float*>(values.data()), values.size() / sizeof(float)});
  written_[chunk] = true;
  if (--missing_ > 0 || abandoned_) return std::nullopt;
  RETURN_IF_ERROR(file_->Commit());
  RETURN_IF_ERROR(keep_());
  return hash_;
}

void ModelAssembly::Abandon() {
  abandoned_ = true;
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock.owns_lock()) file_.reset();
}

}  // namespace tandem
