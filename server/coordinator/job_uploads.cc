#include "server/coordinator/job_uploads.h"

#include <algorithm>
#include <utility>

namespace tandem {
namespace {

constexpr double kMarkUploadsSeconds = 600;

}  // namespace

JobUploads::JobUploads(const ServerConfig& config, ClusterState* state,
                       std::shared_ptr<Store> store)
    : state_(state),
      store_(std::move(store)),
      manager_(config, store_.get(), [this] { return InUse(); }),
      marking_(kMarkUploadsSeconds, [this] {
        for (const UploadId& id : InUse().value_or(std::set<UploadId>()))
          manager_.Use(id).IgnoreError();
      }) {}

absl::StatusOr<std::set<UploadId>> JobUploads::InUse() const {
  RETURN_IF_ERROR(state_->leadership().Check());
  const ClusterState::Lock lock = state_->Acquire();
  std::set<UploadId> ids;
  for (const JobRun* run : state_->scheduler().open_jobs()) {
    const JobStatus& status = run->record().status();
    if (!HasEnded(status)) ids.merge(UploadsOf(status.owner(), run->job()));
  }
  return ids;
}

absl::StatusOr<JobUploads::OwnedJob> JobUploads::FindJob(const std::string& job_id) const {
  ClusterState::Lock lock = state_->Acquire();
  ASSIGN_OR_RETURN(const std::shared_ptr<const JobRun> run, state_->Find(lock, job_id));
  return OwnedJob{run->record().status().owner(), run->job()};
}

absl::StatusOr<UploadManager::Pins> JobUploads::PinForResume(const Caller& caller,
                                                             const std::string& job_id,
                                                             const Job& job) {
  ASSIGN_OR_RETURN(const OwnedJob before, FindJob(job_id));
  for (const bool only_model : {false, true}) {
    if (caller.name != before.owner &&
        !std::ranges::includes(UploadsOf(before.owner, before.job, only_model),
                               UploadsOf(before.owner, job, only_model)))
      return absl::PermissionDeniedError("only the job's owner may give it other uploads");
  }
  return manager_.PinFor(before.owner, job);
}

absl::StatusOr<UploadId> JobUploads::Find(const FetchRequest& request, bool only_model) const {
  ASSIGN_OR_RETURN(const OwnedJob found, FindJob(request.job_id()));
  ASSIGN_OR_RETURN(UploadId id, UploadId::Of(found.owner, request.upload()));
  if (UploadsOf(found.owner, found.job, only_model).contains(id)) return id;
  return absl::NotFoundError(absl::StrCat("job ", request.job_id(), " does not name that upload",
                                          only_model ? " as its init or tokenizer" : ""));
}

}  // namespace tandem
