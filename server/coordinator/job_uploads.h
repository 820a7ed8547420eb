// Ties uploads to jobs: which are in use, which a job may name, and which its members may fetch.
// Thread-safe. Call it without the state's lock.
#pragma once

#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/periodic_task.h"
#include "common/net/caller.h"
#include "server/coordinator/cluster_state.h"
#include "server/coordinator/uploads/upload_manager.h"

namespace tandem {

class JobUploads {
 public:
  // `state` must outlive this object.
  JobUploads(const ServerConfig& config, ClusterState* state, std::shared_ptr<Store> store);

  UploadManager& manager() { return manager_; }

  // As UploadManager::PinFor, for the new settings of a job that is resumed. Only its owner may add
  // an upload, or make a model of one, which `export` then hands out.
  absl::StatusOr<UploadManager::Pins> PinForResume(const Caller& caller, const std::string& job_id,
                                                   const Job& job);
  // The upload that a request is for, if its job names it. `only_model` is as for UploadsOf.
  absl::StatusOr<UploadId> Find(const FetchRequest& request, bool only_model) const;

 private:
  struct OwnedJob {
    std::string owner;
    Job job;
  };

  absl::StatusOr<OwnedJob> FindJob(const std::string& job_id) const;
  absl::StatusOr<std::set<UploadId>> InUse() const;

  ClusterState* const state_;
  const std::shared_ptr<Store> store_;
  UploadManager manager_;
  // Keeps the uploads of a long job from counting as old when it ends.
  const PeriodicTask marking_;
};

}  // namespace tandem
