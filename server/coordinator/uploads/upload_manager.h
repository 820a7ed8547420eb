// Decides which uploads the coordinator keeps, and who may name them. It has one small record in
// memory for each, which it reads from the store when it is first needed. Thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/daemon.pb.h"
#include "server/coordinator/uploads/upload_receiver.h"
#include "server/coordinator/uploads/upload_store.h"

namespace tandem {

// The uploads that a job of that owner's names. With `only_model`, those of its init and tokenizer.
std::set<UploadId> UploadsOf(const std::string& owner, const Job& job, bool only_model = false);

class UploadManager {
 public:
  // No upload is removed while a pin of it lives. Pins may be dropped under any lock.
  using Pins = std::vector<std::shared_ptr<void>>;
  // The uploads that open jobs name, or an error if this coordinator no longer leads. It is called
  // with the manager's lock held, so the manager must not be called under a lock that it takes.
  using InUse = std::function<absl::StatusOr<std::set<UploadId>>()>;

  static constexpr size_t kMostUploads = 2000;

  // `store` must outlive this object.
  UploadManager(const ServerConfig& config, Store* store, InUse in_use);

  const UploadLimits& limits() const { return limits_; }

  // These are the RPCs of proto/uploads.proto. The caller of Fetch has checked that a job names the
  // upload.
  absl::StatusOr<OfferResponse> Offer(const std::string& owner, const OfferRequest& request);
  absl::StatusOr<std::unique_ptr<UploadReceiver>> Receive(const UploadId& id);
  absl::Status Fetch(const UploadId& id, const FetchRequest& request,
                     absl::FunctionRef<absl::Status(const FileSlice&)> send) const;

  // An error unless the owner has all the uploads that the job names. Keep the pins until the job
  // is open.
  absl::StatusOr<Pins> PinFor(const std::string& owner, const Job& job);
  // Marks the upload as used now, if it is there, and pins it.
  absl::StatusOr<Pins> Use(const UploadId& id);

 private:
  struct Entry {
    UploadRecord record;
    std::shared_ptr<void> pin = std::make_shared<char>();
    // Alive while the upload has a sender.
    std::weak_ptr<void> sender;
  };

  Path StagingOf(const UploadId& id) const;
  // Enters the upload, if need be after making room, and returns its pin.
  absl::StatusOr<std::shared_ptr<void>> Admit(const UploadId& id, std::string_view manifest,
                                              int64_t bytes, std::set<UploadId> keep);

  // Call these with the lock held.
  absl::Status Load();
  absl::StatusOr<std::vector<UploadId>> ChooseVictims(int64_t bytes, std::set<UploadId> keep) const;
  absl::Status Remove(const UploadId& id);
  absl::Status Update(const UploadId& id, bool complete);

  const UploadStore store_;
  const Path state_dir_;
  const int64_t most_in_all_;
  const InUse in_use_;
  UploadLimits limits_;

  std::mutex mutex_;
  bool loaded_ = false;
  std::map<UploadId, Entry> entries_;
};

}  // namespace tandem
