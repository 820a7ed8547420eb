// Ties uploads to jobs: which are in use, which a job may name, and which its members may fetch.
// Thread-safe. Call it without the state's lock.
#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "common/net/caller.h"
#include "server/coordinator/cluster_state.h"
#include "server/coordinator/uploads/upload_manager.h"

namespace tandem {

class JobUploads {
 public:
  // `state` must outlive this object.
  JobUploads(const ServerConfig& config, ClusterState* state);

  UploadManager& manager() { return manager_; }

  // As UploadManager::PinFor, for the new settings of a job that is resumed. Only its owner may add
  // an upload, since anyone else would be naming another's files.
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
  UploadManager manager_;
};

}  // namespace tandem
