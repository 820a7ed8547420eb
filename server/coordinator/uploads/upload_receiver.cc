#include "server/coordinator/uploads/upload_receiver.h"

#include <cstdio>

namespace tandem {

Path UploadReceiver::StagedFile(const Path& staging, int file) {
  return staging / absl::StrCat(file);
}

absl::Status UploadReceiver::Take(const FileSlice& slice) {
  const FileOffset& start = slice.start();
  if (start.file() < 0 || start.file() >= manifest_.files_size())
    return Invalid("the manifest has no file number ", start.file());
  const UploadManifest::File& file = manifest_.files(start.file());
  if (partial_ == nullptr) {
    file_ = start.file();
    ASSIGN_OR_RETURN(partial_,
                     PartialFile::Open(StagedFile(staging_, file_), file, start.offset()));
  }
  if (start.file() != file_) return Invalid(manifest_.files(file_).name(), " is cut short");
  RETURN_IF_ERROR(partial_->Write(start.offset(), slice.data()));
  if (!partial_->whole()) return absl::OkStatus();

  const std::unique_ptr<PartialFile> whole = std::move(partial_);
  RETURN_IF_ERROR(whole->Verify().status());
  RETURN_IF_ERROR(store_->SaveFile(id_, file, whole->path()));
  std::remove(whole->path().c_str());
  return absl::OkStatus();
}

}  // namespace tandem
