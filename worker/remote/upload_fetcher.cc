#include "worker/remote/upload_fetcher.h"

#include <cmath>
#include <deque>
#include <numeric>
#include <vector>

#include "common/base/clock.h"
#include "common/base/periodic_task.h"
#include "common/base/sha256.h"
#include "common/base/status.h"
#include "common/config/address.h"
#include "common/inputs/manifest.h"
#include "common/net/rpc.h"
#include "proto/uploads.grpc.pb.h"
#include "spdlog/spdlog.h"
#include "worker/remote/file_selection.h"

namespace tandem {
namespace {

constexpr double kFetchRetrySeconds = 0.5;
constexpr double kExportPatienceSeconds = 30;
// For a partial file that was damaged, and for a new coordinator that has yet to hear of a worker.
constexpr int kRetriesAfterOtherErrors = 4;

class UploadFetcher {
 public:
  UploadFetcher(const UploadSource& source, const std::string& hash, const CacheOptions& cache)
      : source_(source),
        cancelled_(cache.cancelled),
        addresses_(SplitAddresses(source.coordinator)) {
    request_.set_job_id(source.job_id);
    request_.set_upload(hash);
  }

  absl::StatusOr<UploadManifest> FetchManifest() {
    std::string bytes;
    RETURN_IF_ERROR(Retry([&]() -> absl::Status {
      bytes.clear();
      RETURN_IF_ERROR(Call(request_, [&](const FileSlice& slice) {
        bytes += slice.data();
        return bytes.size() <= kLargestManifest ? absl::OkStatus()
                                                : absl::DataLossError("the manifest is too long");
      }));
      if (Sha256Of(bytes) == request_.upload()) return absl::OkStatus();
      return absl::DataLossError("the upload's manifest does not match its SHA-256");
    }));
    return ParseManifest(bytes);
  }

  // The entry's file i is the upload's file `in_upload[i]`.
  absl::Status FetchFiles(CacheEntry& entry, std::deque<int> wanted,
                          const std::vector<int>& in_upload) {
    return Retry([&]() -> absl::Status {
      if (wanted.empty()) return absl::OkStatus();
      FetchRequest request = request_;
      for (const int file : wanted) {
        FileOffset& start = *request.add_files();
        start.set_file(in_upload[file]);
        start.set_offset(entry.ResumeOffset(file));
      }
      std::unique_ptr<PartialFile> partial;
      RETURN_IF_ERROR(Call(request, [&](const FileSlice& slice) -> absl::Status {
        if (wanted.empty() || slice.start().file() != in_upload[wanted.front()])
          return absl::DataLossError("the coordinator sent another file than was asked for");
        if (partial == nullptr) {
          ASSIGN_OR_RETURN(partial, entry.Begin(wanted.front(), slice.start().offset()));
        }
        RETURN_IF_ERROR(partial->Write(slice.start().offset(), slice.data()));
        if (!partial->whole()) return absl::OkStatus();
        const absl::Status finished = entry.Finish(wanted.front(), *partial);
        partial.reset();
        if (finished.ok()) wanted.pop_front();
        return finished;
      }));
      return wanted.empty() ? absl::OkStatus()
                            : absl::DataLossError("the coordinator sent too few files");
    });
  }

 private:
  absl::Status Call(const FetchRequest& request,
                    absl::FunctionRef<absl::Status(const FileSlice&)> take) {
    const auto stub = Uploads::NewStub(Dial(addresses_[address_], source_.access));
    grpc::ClientContext context;
    const PeriodicTask watch(0.05, [&] {
      if (!hf::CheckNotCancelled(cancelled_).ok()) context.TryCancel();
    });
    const auto reader =
        source_.for_export ? stub->FetchModel(&context, request) : stub->Fetch(&context, request);
    absl::Status status;
    for (FileSlice slice; status.ok() && reader->Read(&slice); heard_at_ = Now())
      status = take(slice);
    if (!status.ok()) context.TryCancel();
    status.Update(FromRpc(reader->Finish()));
    return status;
  }

  absl::Status Retry(absl::FunctionRef<absl::Status()> attempt) {
    const double patience = source_.for_export ? kExportPatienceSeconds : INFINITY;
    std::string logged;
    int retries = 0;
    for (heard_at_ = Now();;) {
      absl::Status status = attempt();
      RETURN_IF_ERROR(hf::CheckNotCancelled(cancelled_));
      if (absl::IsUnavailable(status) || absl::IsCancelled(status)) {
        if (Now() - heard_at_ > patience) return status;
        address_ = (address_ + 1) % addresses_.size();
      } else if (!(absl::IsDataLoss(status) || absl::IsPermissionDenied(status)) ||
                 ++retries > kRetriesAfterOtherErrors) {
        return status;
      }
      if (logged.empty()) spdlog::warn("fetching an upload again: {}", logged = status.ToString());
      RETURN_IF_ERROR(hf::SleepUnlessCancelled(kFetchRetrySeconds, cancelled_));
    }
  }

  const UploadSource& source_;
  const std::function<bool()>& cancelled_;
  const std::vector<std::string> addresses_;
  FetchRequest request_;
  size_t address_ = 0;
  double heard_at_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CacheEntry>> FetchUpload(const UploadSource& source,
                                                        const UploadUrl& url,
                                                        std::optional<int> rank,
                                                        const CacheOptions& cache) {
  UploadFetcher fetcher(source, url.hash, cache);
  ASSIGN_OR_RETURN(const UploadManifest whole, fetcher.FetchManifest());
  std::vector<int> in_upload(whole.files_size());
  std::iota(in_upload.begin(), in_upload.end(), 0);
  if (rank.has_value()) in_upload = FilesOfRank(whole, url.name, *rank);
  if (in_upload.empty())
    return absl::NotFoundError(absl::StrCat("the upload has no ", url.name, " for rank ", *rank));
  UploadManifest part;
  for (const int file : in_upload) *part.add_files() = whole.files(file);
  return CacheEntry::Open(
      cache, Sha256Of(part.SerializeAsString()), part,
      [&](CacheEntry& entry, const std::vector<int>& wanted) {
        spdlog::info("fetching {} file(s) of {} from the coordinator", wanted.size(), url.name);
        return fetcher.FetchFiles(entry, {wanted.begin(), wanted.end()}, in_upload);
      });
}

}  // namespace tandem
