#include "common/store/s3/upload.h"

#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <fstream>
#include <future>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "common/base/random.h"

namespace tandem::s3 {
namespace {

namespace model = Aws::S3::Model;
using Aws::S3::S3Client;

constexpr int64_t kSmallestPart = 16 << 20;
constexpr int64_t kBufferedBytes = 64 << 20;
// S3's limit.
constexpr int64_t kMostParts = 10000;
constexpr const char* kContentType = "application/octet-stream";

// A write can succeed though its answer is lost, and its retry then fails. The random id that the
// write leaves in the object's metadata tells that case from a real failure.
constexpr const char* kWriteIdKey = "tandem-write";

std::string NewWriteId() { return absl::StrCat(absl::Hex(RandomId())); }

absl::StatusOr<bool> HasLanded(Client& client, const std::string& object,
                               const std::string& write_id) {
  const absl::StatusOr<model::HeadObjectResult> head =
      client.Send(&S3Client::HeadObject, model::HeadObjectRequest().WithKey(object));
  if (absl::IsNotFound(head.status())) return false;
  RETURN_IF_ERROR(head.status());
  return std::ranges::any_of(head->GetMetadata(), [&](const auto& entry) {
    return absl::EqualsIgnoreCase(entry.first, kWriteIdKey) && entry.second == write_id;
  });
}

model::PutObjectRequest PutRequest(const std::string& object, std::string_view bytes) {
  model::PutObjectRequest request;
  request.SetKey(object);
  request.SetContentType(kContentType);
  request.SetBody(BodyOf(bytes));
  return request;
}

absl::Status ReadRange(const Path& file, int64_t offset, int64_t size, std::string& bytes) {
  bytes.resize(size);
  std::ifstream stream(file, std::ios::binary);
  if (!stream.is_open()) return absl::ErrnoToStatus(errno, "cannot read " + file.string());
  if (stream.seekg(offset).read(bytes.data(), size)) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("cannot read ", file.string(), " up to byte ", offset + size));
}

absl::StatusOr<std::vector<model::CompletedPart>> UploadParts(Client& client,
                                                              const model::UploadPartRequest& base,
                                                              const Path& file, int64_t size) {
  const int64_t part_size = std::max(kSmallestPart, (size + kMostParts - 1) / kMostParts);
  std::vector<model::CompletedPart> parts((size + part_size - 1) / part_size);
  std::atomic<int> next = 0;
  const auto send_parts = [&]() -> absl::Status {
    std::string bytes;
    for (int index = next++; index < std::ssize(parts); index = next++) {
      const int64_t offset = index * part_size;
      RETURN_IF_ERROR(ReadRange(file, offset, std::min(part_size, size - offset), bytes));
      model::UploadPartRequest request = base;
      request.SetPartNumber(index + 1);
      request.SetBody(BodyOf(bytes));
      ASSIGN_OR_RETURN(const auto sent, client.Send(&S3Client::UploadPart, std::move(request)));
      parts[index].WithPartNumber(index + 1).WithETag(sent.GetETag());
    }
    return absl::OkStatus();
  };
  std::vector<std::future<absl::Status>> senders(std::max<int64_t>(kBufferedBytes / part_size, 1));
  for (std::future<absl::Status>& sender : senders) {
    sender = std::async(std::launch::async, [&] {
      absl::Status sent = send_parts();
      // The other senders begin no further part.
      if (!sent.ok()) next = kMostParts;
      return sent;
    });
  }
  absl::Status status;
  for (std::future<absl::Status>& sender : senders) status.Update(sender.get());
  RETURN_IF_ERROR(status);
  return parts;
}

absl::Status UploadInParts(Client& client, const std::string& object, const Path& file,
                           int64_t size) {
  const std::string write_id = NewWriteId();
  ASSIGN_OR_RETURN(const auto upload, client.Send(&S3Client::CreateMultipartUpload,
                                                  model::CreateMultipartUploadRequest()
                                                      .WithKey(object)
                                                      .WithContentType(kContentType)
                                                      .AddMetadata(kWriteIdKey, write_id)));
  const std::string& id = upload.GetUploadId();
  const absl::StatusOr<std::vector<model::CompletedPart>> parts =
      UploadParts(client, model::UploadPartRequest().WithKey(object).WithUploadId(id), file, size);
  absl::Status status = parts.status();
  if (parts.ok()) {
    model::CompleteMultipartUploadRequest request;
    request.WithKey(object).WithUploadId(id).WithMultipartUpload(
        model::CompletedMultipartUpload().WithParts(*parts));
    status = client.Send(&S3Client::CompleteMultipartUpload, std::move(request)).status();
    if (status.ok() || HasLanded(client, object, write_id).value_or(false)) return absl::OkStatus();
  }
  client
      .Send(&S3Client::AbortMultipartUpload,
            model::AbortMultipartUploadRequest().WithKey(object).WithUploadId(id))
      .IgnoreError();
  return status;
}

}  // namespace

absl::Status UploadBytes(Client& client, const std::string& object, std::string_view bytes) {
  return client.Send(&S3Client::PutObject, PutRequest(object, bytes)).status();
}

absl::Status UploadIfAbsent(Client& client, const std::string& object, std::string_view bytes) {
  const std::string write_id = NewWriteId();
  model::PutObjectRequest request = PutRequest(object, bytes);
  request.WithIfNoneMatch("*").AddMetadata(kWriteIdKey, write_id);
  absl::Status status = client.Send(&S3Client::PutObject, std::move(request)).status();
  if (!absl::IsAlreadyExists(status)) return status;
  ASSIGN_OR_RETURN(const bool landed, HasLanded(client, object, write_id));
  return landed ? absl::OkStatus() : status;
}

absl::Status UploadFile(Client& client, const std::string& object, const Path& file) {
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(file, error));
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + file.string());
  if (size > kSmallestPart) return UploadInParts(client, object, file, size);
  std::string bytes;
  RETURN_IF_ERROR(ReadRange(file, 0, size, bytes));
  return UploadBytes(client, object, bytes);
}

}  // namespace tandem::s3
