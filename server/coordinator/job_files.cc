#include "server/coordinator/job_files.h"

#include <climits>
#include <functional>
#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/net/rpc.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

constexpr double kRetryManifestSeconds = 0.5;

}  // namespace

void JobFiles::OnChange(const JobRun& run, bool durable) {
  if (!run.running()) {
    DropUpload(run.id());
    open_stores_.erase(run.id());
  }
  // Any such change may have abandoned a checkpoint.
  if (durable && run.record().has_trained()) Prune(run, /*finished_too=*/false);
}

absl::Status JobFiles::Export(const std::string& job_id, absl::FunctionRef<bool()> gone,
                              Store::Take take) {
  ClusterState::Lock lock = state_->Acquire();
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, state_->Find(lock, job_id));
  if (run->running()) {
    RequestModel(*run);
    while (run->state().model_request != 0) {
      if (gone()) return absl::CancelledError("the caller has gone");
      state_->changed().wait_for(lock, Seconds(0.25));
    }
    RETURN_IF_ERROR(run->last_store_status());
  }
  const JobStatus& status = run->record().status();
  const bool has_final_model = status.state() == JobStatus::SUCCEEDED && run->rules().stores_model;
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
  return state_->store().ReadModel(job_id, take);
}

void JobFiles::DropUpload(const std::string& job_id) {
  auto upload = uploads_.extract(job_id);
  if (upload.empty()) return;
  upload.mapped().assembly->Abandon();
  // Its destructor removes a file.
  model_queues_.Push(job_id, [assembly = std::move(upload.mapped().assembly)] {});
}

// The queue keeps an older model from reaching the store after a newer one.
absl::Status JobFiles::KeepModel(const std::string& job_id, ModelAssembly::Commit commit) {
  std::packaged_task<absl::Status()> keep([&] {
    RETURN_IF_ERROR(commit());
    return state_->store().KeepModel(job_id);
  });
  std::future<absl::Status> kept = keep.get_future();
  model_queues_.Push(job_id, std::move(keep));
  return kept.get();
}

absl::Status JobFiles::StorePiece(const ModelPiece& piece) {
  ClusterState::Lock lock = state_->Acquire();
  const std::string& id = piece.job_id();
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, state_->Find(lock, id));
  if (piece.model_request() == 0 || piece.model_request() != run->state().model_request) {
    return absl::AbortedError("that model is not wanted");
  }
  if (!uploads_.contains(id) || uploads_[id].request != piece.model_request()) {
    DropUpload(id);
    uploads_[id] = {piece.model_request(), std::make_shared<ModelAssembly>(
                                               run->plan(), CardFor(run->job(), run->schema()),
                                               state_->store().ModelPath(id),
                                               std::bind_front(&JobFiles::KeepModel, this, id))};
  }
  std::shared_ptr<ModelAssembly> assembly = uploads_[id].assembly;
  lock.unlock();
  const absl::StatusOr<std::optional<StoredFile>> added = assembly->Add(piece);
  if (added.status() == ModelAssembly::TooEarly()) return added.status();
  if (!added.ok()) assembly->Abandon();
  assembly.reset();
  lock.lock();
  if (!added.ok()) {
    if (piece.model_request() == run->state().model_request) DropUpload(id);
    OnModelStored(*run, piece.model_request(), added.status());
    return absl::AbortedError(added.status().message());
  }
  ++run->state().pieces_stored;
  if (const std::optional<StoredFile> file = *added)
    OnModelStored(*run, piece.model_request(), *file);
  return absl::OkStatus();
}

absl::StatusOr<CheckpointStore> JobFiles::CheckpointsOf(const JobRun& run) {
  if (const auto open = open_stores_.find(run.id()); open != open_stores_.end())
    return open->second;
  ASSIGN_OR_RETURN(CheckpointStore store,
                   CheckpointStore::Open(run.id(), run.job(), state_->store().store()));
  if (run.running()) open_stores_.emplace(run.id(), store);
  return store;
}

absl::Status JobFiles::StoreCheckpoint(const CheckpointPiece& piece,
                                       absl::FunctionRef<bool()> gone) {
  ClusterState::Lock lock = state_->Acquire();
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, state_->Find(lock, piece.job_id()));
  if (!WantsCheckpoint(*run, piece.number()))
    return absl::AbortedError("that checkpoint is not wanted");
  const absl::StatusOr<CheckpointStore> store = CheckpointsOf(*run);
  absl::Status status = piece.error().empty() ? store.status() : absl::InternalError(piece.error());
  if (status.ok() && (piece.has_part() || piece.has_table_part())) {
    lock.unlock();
    status = store->PutPart(piece);
    lock.lock();
    if (RetriesCheckpointFile(*run, piece.number(), status)) return status;
  } else if (status.ok()) {
    if (std::optional<Manifest> manifest =
            OnShare(*run, piece.number(), piece.ticket(), piece.share())) {
      Complete(run, *store, piece.number(), *std::move(manifest));
    }
  }
  if (!status.ok()) {
    OnCheckpointStored(*run, piece.number(), status);
    Prune(*run, /*finished_too=*/false);
    return absl::AbortedError(status.message());
  }
  OnPieceStored(*run, piece);
  // The rest of the sender's state would take the link from the model.
  while (piece.share().model_only() && AwaitsModelOf(*run, piece.number()) && !gone())
    state_->changed().wait_for(lock, Seconds(0.1));
  return absl::OkStatus();
}

// The manifest is written in the job's queue, so that no pruning takes the checkpoint for an
// unfinished one meanwhile.
void JobFiles::Complete(std::shared_ptr<JobRun> run, CheckpointStore store, uint64_t number,
                        Manifest manifest) {
  const std::string id = run->id();
  checkpoint_queues_.Push(id, [this, run = std::move(run), number, store = std::move(store),
                               manifest = std::move(manifest)] {
    absl::Status stored = store.PutManifest(number, manifest);
    ClusterState::Lock lock = state_->Acquire();
    while (!closing_ && RetriesCheckpointFile(*run, number, stored)) {
      lock.unlock();
      std::this_thread::sleep_for(Seconds(kRetryManifestSeconds));
      stored = state_->leadership().Check();
      if (stored.ok()) stored = store.PutManifest(number, manifest);
      lock.lock();
    }
    // The checkpoint after one that was abandoned may build on the one before.
    const bool wanted = WantsCheckpoint(*run, number);
    OnCheckpointStored(*run, number, stored.ok() ? absl::StatusOr<Manifest>(manifest) : stored);
    Prune(*run, /*finished_too=*/wanted && stored.ok() && !manifest.model_only());
  });
}

absl::StatusOr<FilePiece> JobFiles::ReadCheckpoint(const ReadCheckpointRequest& request) {
  ClusterState::Lock lock = state_->Acquire();
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, state_->Find(lock, request.job_id()));
  ASSIGN_OR_RETURN(const CheckpointStore store, CheckpointsOf(*run));
  lock.unlock();
  ASSIGN_OR_RETURN(const std::string bytes, store.Get(request.checkpoint(), request.file()));
  if (request.offset() < 0 || request.offset() > std::ssize(bytes))
    return Invalid("the file has no such offset");
  FilePiece piece;
  piece.set_data(std::string_view(bytes).substr(request.offset(), kLargestPiece));
  return piece;
}

void JobFiles::StartSearches() {
  for (const JobRun* open : state_->scheduler().open_jobs()) {
    if (open->state().search == 0 || !searching_.insert(open->id()).second) continue;
    checkpoint_queues_.Push(open->id(),
                            [this, run = *state_->scheduler().Find(open->id()),
                             search = open->state().search, store = CheckpointsOf(*open)] {
                              std::vector<std::string> skipped;
                              absl::StatusOr<std::optional<FoundCheckpoint>> found =
                                  store.ok() ? store->FindNewest(skipped) : store.status();
                              const ClusterState::Lock lock = state_->Acquire();
                              searching_.erase(run->id());
                              OnSearched(*run, search, std::move(found), skipped);
                            });
  }
}

void JobFiles::Prune(const JobRun& run, bool finished_too) {
  checkpoint_queues_.Push(run.id(), [this, number = run.last_closed_checkpoint(), id = run.id(),
                                     keep = finished_too ? run.job().checkpoint().keep() : INT_MAX,
                                     store = CheckpointsOf(run)] {
    if (!store.ok() || !state_->leadership().Check().ok()) return;
    if (const absl::Status pruned = store->Prune(number, keep); !pruned.ok())
      spdlog::warn("job {}: {}", id, pruned.message());
  });
}

}  // namespace tandem
