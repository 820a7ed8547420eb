#include "tools/ctl/upload_sender.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <thread>
#include <utility>

#include "common/base/clock.h"
#include "common/base/sha256.h"
#include "common/inputs/manifest.h"
#include "common/net/rpc.h"
#include "proto/uploads.grpc.pb.h"

namespace tandem {
namespace {

constexpr double kLongestSendPauseSeconds = 3;

// Shows nothing for its first second. Then on a terminal it is one line that is drawn over and
// over, and elsewhere a line every 10 s.
class ByteProgress {
 public:
  ByteProgress(std::string task, int64_t total) : task_(std::move(task)), total_(total) {}
  ByteProgress(const ByteProgress&) = delete;
  ByteProgress& operator=(const ByteProgress&) = delete;
  ~ByteProgress() {
    if (terminal_) std::cerr << kErase;
  }

  void Add(int64_t bytes) {
    done_ += bytes;
    if (Now() < due_) return;
    due_ = Now() + (terminal_ ? 0.2 : 10);
    std::cerr << absl::StrCat(terminal_ ? kErase : "", task_, ": ", BinarySizeText(done_), " of ",
                              BinarySizeText(total_), terminal_ ? "" : "\n");
  }

 private:
  static constexpr const char* kErase = "\r\x1b[K";

  const std::string task_;
  const int64_t total_;
  const bool terminal_ = isatty(STDERR_FILENO) == 1;
  int64_t done_ = 0;
  double due_ = Now() + 1;
};

class UploadSender {
 public:
  UploadSender(const Client& client, const LocalUpload& upload,
               const std::vector<std::string>& keep)
      : client_(client), upload_(upload) {
    offer_.set_manifest(upload.manifest().SerializeAsString());
    offer_.mutable_keep()->Assign(keep.begin(), keep.end());
    hash_ = Sha256Of(offer_.manifest());
  }

  const std::string& hash() const { return hash_; }
  int64_t bytes_sent() const { return bytes_sent_; }

  // Offers the upload, and sends what is missing, until nothing is.
  absl::Status Run(double patience) {
    int64_t least_left = INT64_MAX;
    double stuck_since = INFINITY;
    bool lost_data = false;
    for (int failures = 0;;) {
      OfferResponse answer;
      absl::Status status = Offer(answer);
      if (status.ok() && answer.missing().empty()) return status;
      if (status.ok()) {
        const int64_t left = BytesOf(answer) + answer.missing_size();
        const bool progress = left < least_left;
        least_left = std::min(least_left, left);
        if (progress) stuck_since = INFINITY;
        status = Send(answer);
        if (status.ok() && progress) continue;
      }
      stuck_since = std::min(stuck_since, Now());
      // The Client gives FailedPrecondition for a coordinator that it cannot reach. After DataLoss
      // a file starts anew, which mends a part that was damaged on the coordinator's disk.
      const bool passing = status.ok() || absl::IsFailedPrecondition(status) ||
                           absl::IsAborted(status) || absl::IsCancelled(status) ||
                           (absl::IsDataLoss(status) && !std::exchange(lost_data, true));
      if (!passing) return status;
      if (Now() - stuck_since > patience)
        return status.ok() ? absl::DataLossError("the coordinator keeps losing the files") : status;
      if (status.ok()) continue;
      if (failures == 0) std::cerr << "trying again: " << status.message() << "\n";
      std::this_thread::sleep_for(Seconds(std::min(0.2 * ++failures, kLongestSendPauseSeconds)));
    }
  }

 private:
  int64_t BytesOf(const OfferResponse& answer) const {
    int64_t bytes = 0;
    for (const FileOffset& start : answer.missing())
      bytes += upload_.manifest().files(start.file()).size() - start.offset();
    return bytes;
  }

  absl::Status Offer(OfferResponse& answer) const {
    RETURN_IF_ERROR(client_.Call(/*repeatable=*/true, [&](const auto& channel) {
      grpc::ClientContext context;
      return FromRpc(Uploads::NewStub(channel)->Offer(&context, offer_, &answer));
    }));
    const UploadManifest& manifest = upload_.manifest();
    for (const FileOffset& start : answer.missing()) {
      if (start.file() < 0 || start.file() >= manifest.files_size() || start.offset() < 0 ||
          start.offset() > manifest.files(start.file()).size())
        return absl::InternalError("the coordinator asks for bytes that the upload does not have");
    }
    return absl::OkStatus();
  }

  absl::Status Send(const OfferResponse& answer) {
    ByteProgress progress("Uploading " + upload_.name(), BytesOf(answer));
    return client_.Call(/*repeatable=*/false, [&](const auto& channel) {
      grpc::ClientContext context;
      SendResponse response;
      const auto writer = Uploads::NewStub(channel)->Send(&context, &response);
      FileSlice slice;
      slice.set_upload(hash_);
      bool open = true;
      absl::Status read;
      for (const FileOffset& start : answer.missing()) {
        *slice.mutable_start() = start;
        read = upload_.Read(start.file(), start.offset(), [&](std::string_view piece) {
          slice.set_data(piece);
          open = writer->Write(slice);
          if (!open) return absl::CancelledError();
          slice.clear_upload();
          slice.mutable_start()->set_offset(slice.start().offset() + std::ssize(piece));
          bytes_sent_ += std::ssize(piece);
          progress.Add(std::ssize(piece));
          return absl::OkStatus();
        });
        if (!read.ok()) break;
      }
      writer->WritesDone();
      const absl::Status answered = FromRpc(writer->Finish());
      return open && !read.ok() ? read : answered;
    });
  }

  const Client& client_;
  const LocalUpload& upload_;
  OfferRequest offer_;
  std::string hash_;
  int64_t bytes_sent_ = 0;
};

}  // namespace

absl::StatusOr<UploadLimits> AskUploadLimits(const Client& client) {
  UploadLimits limits;
  RETURN_IF_ERROR(client.Call(/*repeatable=*/true, [&](const auto& channel) {
    grpc::ClientContext context;
    SetTimeout(context, 5);
    return FromRpc(Uploads::NewStub(channel)->Limits(&context, {}, &limits));
  }));
  return limits;
}

absl::StatusOr<UploadUrl> SendUpload(const Client& client, LocalUpload& upload,
                                     const std::vector<std::string>& keep, double patience) {
  int64_t bytes = 0;
  for (const UploadManifest::File& file : upload.manifest().files()) bytes += file.size();
  {
    ByteProgress progress("Reading " + upload.name(), bytes);
    RETURN_IF_ERROR(upload.Hash([&](int64_t read) { progress.Add(read); }));
  }
  UploadSender sender(client, upload, keep);
  RETURN_IF_ERROR(sender.Run(patience));
  std::cerr << absl::StrCat(
      upload.name(), ": ", upload.manifest().files_size(), " file(s), ", BinarySizeText(bytes),
      sender.bytes_sent() == 0 ? "; already uploaded"
                               : "; sent " + BinarySizeText(sender.bytes_sent()),
      "\n");
  return UploadUrl{sender.hash(), upload.name()};
}

}  // namespace tandem
