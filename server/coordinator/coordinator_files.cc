// A JobCoordinator's models and checkpoints.

#include <climits>
#include <optional>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/net/rpc.h"
#include "server/coordinator/coordinator.h"
#include "spdlog/spdlog.h"

namespace tandem {

absl::Status JobCoordinator::Export(const std::string& job_id, absl::FunctionRef<bool()> gone,
                                    Store::Take take) {
  Lock lock(mutex_);
  ASSIGN_OR_RETURN(JobRun * run, Find(job_id));
  if (run->running()) {
    run->RequestModel();
    while (run->open_request() != 0) {
      if (gone()) return absl::CancelledError("the caller has gone");
      changed_.wait_for(lock, Seconds(0.25));
    }
    RETURN_IF_ERROR(run->last_store_status());
  }
  const JobStatus& status = run->record().status();
  const bool has_final_model =
      status.state() == JobStatus::SUCCEEDED && run->job().model().guest().store();
  if (status.state() == JobStatus::SUCCEEDED && !has_final_model &&
      status.checkpoint_round() != status.rounds()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "job ", job_id, " has stored no model of its last round, and no checkpoint of it"));
  }
  if (!has_final_model && run->record().checkpoint_is_later()) {
    ASSIGN_OR_RETURN(const CheckpointStore store, CheckpointsOf(*run));
    lock.unlock();
    return store.ReadModel(take);
  }
  if (status.model_hash().empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "job ", job_id, " is ", JobStatus::State_Name(status.state()), " and has stored no model"));
  }
  lock.unlock();
  return store_->ReadModel(job_id, take);
}

void JobCoordinator::DropUpload(const std::string& job_id) {
  if (const auto upload = uploads_.extract(job_id)) upload.mapped().assembly->Abandon();
}

absl::Status JobCoordinator::StorePiece(const ModelPiece& piece) {
  Lock lock(mutex_);
  const std::string& id = piece.job_id();
  ASSIGN_OR_RETURN(JobRun * run, Find(id));
  if (piece.model_request() == 0 || piece.model_request() != run->open_request()) {
    return absl::AbortedError("that model is not wanted");
  }
  if (!uploads_.contains(id) || uploads_[id].request != piece.model_request()) {
    DropUpload(id);
    uploads_[id] = {piece.model_request(),
                    std::make_shared<ModelAssembly>(run->plan(), CardFor(run->job(), run->schema()),
                                                    store_->ModelPath(id),
                                                    [this, id] { return store_->KeepModel(id); })};
  }
  const std::shared_ptr<ModelAssembly> assembly = uploads_[id].assembly;
  lock.unlock();
  const absl::StatusOr<std::optional<StoredFile>> added = assembly->Add(piece);
  if (added.status() == ModelAssembly::TooEarly()) return added.status();
  if (!added.ok()) assembly->Abandon();
  lock.lock();
  if (!added.ok()) {
    run->OnModelStored(piece.model_request(), added.status());
    return absl::AbortedError(added.status().message());
  }
  run->OnModelPieceStored();
  if (const std::optional<StoredFile> file = *added)
    run->OnModelStored(piece.model_request(), *file);
  return absl::OkStatus();
}

absl::StatusOr<CheckpointStore> JobCoordinator::CheckpointsOf(const JobRun& run) const {
  return CheckpointStore::Open(run.id(), run.job(), store_->store());
}

absl::Status JobCoordinator::StoreCheckpoint(const CheckpointPiece& piece,
                                             absl::FunctionRef<bool()> gone) {
  Lock lock(mutex_);
  ASSIGN_OR_RETURN(JobRun * run, Find(piece.job_id()));
  if (!run->WantsCheckpoint(piece.number()))
    return absl::AbortedError("that checkpoint is not wanted");
  const absl::StatusOr<CheckpointStore> store = CheckpointsOf(*run);
  absl::Status status = piece.error().empty() ? store.status() : absl::InternalError(piece.error());
  if (status.ok() && (piece.has_part() || piece.has_table_part())) {
    lock.unlock();
    status = store->PutPart(piece);
    lock.lock();
  } else if (status.ok()) {
    if (std::optional<Manifest> manifest =
            run->OnShare(piece.number(), piece.ticket(), piece.share())) {
      Complete(*run, *store, piece.number(), *std::move(manifest));
    }
  }
  if (!status.ok()) {
    run->OnCheckpointStored(piece.number(), status);
    Prune(*run, /*finished_too=*/false);
    return absl::AbortedError(status.message());
  }
  run->OnPieceStored(piece);
  // The rest of the sender's state would take the link from the model.
  while (piece.share().model_only() && run->AwaitsModelOf(piece.number()) && !gone())
    changed_.wait_for(lock, Seconds(0.1));
  return absl::OkStatus();
}

// The clerk does this, so that no pruning takes the checkpoint for an unfinished one meanwhile.
void JobCoordinator::Complete(JobRun& run, CheckpointStore store, uint64_t number,
                              Manifest manifest) {
  chores_.Push([this, &run, number, store = std::move(store), manifest = std::move(manifest)] {
    const absl::Status stored = store.PutManifest(number, manifest);
    const std::scoped_lock lock(mutex_);
    run.OnCheckpointStored(number, stored.ok() ? absl::StatusOr<Manifest>(manifest) : stored);
    Prune(run, /*finished_too=*/stored.ok() && !manifest.model_only());
  });
}

absl::StatusOr<FilePiece> JobCoordinator::ReadCheckpoint(const ReadCheckpointRequest& request) {
  Lock lock(mutex_);
  ASSIGN_OR_RETURN(const JobRun* run, Find(request.job_id()));
  ASSIGN_OR_RETURN(const CheckpointStore store, CheckpointsOf(*run));
  lock.unlock();
  ASSIGN_OR_RETURN(const std::string bytes, store.Get(request.checkpoint(), request.file()));
  if (request.offset() < 0 || request.offset() > std::ssize(bytes))
    return Invalid("the file has no such offset");
  FilePiece piece;
  piece.set_data(std::string_view(bytes).substr(request.offset(), kLargestPiece));
  return piece;
}

void JobCoordinator::StartSearch(JobRun& run) {
  if (run.search() == 0 || !searching_.insert(run.id()).second) return;
  chores_.Push([this, &run, search = run.search(), store = CheckpointsOf(run)] {
    std::vector<std::string> skipped;
    absl::StatusOr<std::optional<FoundCheckpoint>> found =
        store.ok() ? store->FindNewest(skipped) : store.status();
    const std::scoped_lock lock(mutex_);
    searching_.erase(run.id());
    run.OnSearched(search, std::move(found), skipped);
  });
}

void JobCoordinator::Prune(const JobRun& run, bool finished_too) {
  chores_.Push([this, number = run.last_closed_checkpoint(), id = run.id(),
                keep = finished_too ? run.job().checkpoint().keep() : INT_MAX,
                store = CheckpointsOf(run)] {
    if (!store.ok() || !leadership_->Check().ok()) return;
    if (const absl::Status pruned = store->Prune(number, keep); !pruned.ok())
      spdlog::warn("job {}: {}", id, pruned.message());
  });
}

}  // namespace tandem
