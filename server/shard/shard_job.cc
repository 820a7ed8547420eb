#include "server/shard/shard_job.h"

#include <utility>

#include "common/placement/plan.h"
#include "spdlog/spdlog.h"

namespace tandem {

ShardJob::ShardJob(Assignment assignment, TaskHost* host)
    : host_(host),
      table_(host),
      assignment_(std::move(assignment)),
      board_(&mutex_, [this] { CollectShare(); }, [this] { host_->ReportSoon(); }) {}

absl::StatusOr<std::unique_ptr<SyncServer>> ShardJob::Prepare(const Assignment& first) {
  ASSIGN_OR_RETURN(std::unique_ptr<SyncServer> owner,
                   SyncServer::Create(first.job(), first.plan(), first.rank()));
  std::optional<CheckpointReader> checkpoint;
  if (!first.resume_from().empty()) {
    ASSIGN_OR_RETURN(checkpoint, host_->OpenCheckpoint(first, [this] { return ended_.load(); }));
    RETURN_IF_ERROR(owner->Restore(*checkpoint));
  }
  RETURN_IF_ERROR(table_.Start(first, checkpoint.has_value() ? &*checkpoint : nullptr));
  return owner;
}

void ShardJob::Run() {
  std::unique_lock lock(mutex_);
  const Assignment first = assignment_;
  lock.unlock();
  absl::StatusOr<std::unique_ptr<SyncServer>> owner = Prepare(first);
  BackgroundTask model_upload;
  BackgroundTask table_upload;
  BackgroundTask checkpoint_upload;
  uint64_t model_request = 0;
  uint64_t table_request = 0;
  lock.lock();
  if (!owner.ok()) return Fail(owner.status());
  owner_ = *std::move(owner);
  Attach(first.rank());
  report_.set_phase(TaskReport::READY);
  host_->ReportSoon();

  while (!ended_) {
    if (std::exchange(has_news_, false)) {
      // A model on its way is read from the chunks, which a new plan may take away.
      if (assignment_.plan().generation() != owner_->plan().generation()) model_upload.Cancel();
      if (const absl::Status status = Follow(); !status.ok()) Fail(status);
    }
    // A shard is asked only for the final model, when rounds are over and nothing changes any more.
    if (std::exchange(model_request, assignment_.model_request()) != assignment_.model_request() &&
        model_request != 0) {
      model_upload.Start([this, asked = assignment_](const Cancelled& cancelled) {
        host_->StoreModel(
            asked, [this](int chunk) { return owner_->GlobalWeights(chunk); }, cancelled);
      });
    }
    if (std::exchange(table_request, assignment_.table_request()) != assignment_.table_request() &&
        table_request != 0) {
      host_->ReportSoon();
      table_upload.Start([this, asked = assignment_](const Cancelled& cancelled) {
        host_->StoreTable(asked, table_.Values(), cancelled);
      });
    }
    if (std::optional<CheckpointShare> share = std::exchange(share_, std::nullopt)) {
      lock.unlock();
      checkpoint_upload.Start([&, copy = *std::move(share)](const Cancelled& cancelled) mutable {
        StoreCheckpoint(first, std::move(copy), cancelled);
      });
      lock.lock();
    }
    ordered_.wait(lock, [this] { return ended_ || has_news_ || share_.has_value(); });
  }
  lock.unlock();
}

// The table's snapshot is taken over first. One that nobody read or ended would hold up the ticks.
void ShardJob::StoreCheckpoint(const Assignment& first, CheckpointShare share,
                               const Cancelled& cancelled) {
  if (first.plan().layout().has_table()) {
    share.rows = table_.AwaitCut(share.number, cancelled);
    if (!share.rows.has_value()) return;
  }
  host_->StoreCheckpoint(first.job_id(), std::move(share), cancelled);
}

void ShardJob::Attach(int index) {
  demux_ = std::make_unique<RelayDemux>(owner_.get(), index);
  board_.Attach(demux_.get(), owner_->plan().generation());
}

absl::Status ShardJob::Follow() {
  if (assignment_.plan().generation() > owner_->plan().generation()) {
    board_.Attach(nullptr, 0);
    table_.Follow(assignment_.plan());
    RETURN_IF_ERROR(owner_->Regroup(assignment_.plan(), assignment_.rank()));
    Attach(assignment_.rank());
  }
  owner_->Order(assignment_.checkpoint());
  CollectShare();
  return absl::OkStatus();
}

void ShardJob::CollectShare() {
  if (std::optional<CheckpointShare> share = owner_->TakeShare()) {
    share_ = std::move(share);
    ordered_.notify_all();
  }
}

void ShardJob::End() {
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  board_.Close();
  table_.End();
  ordered_.notify_all();
}

void ShardJob::Update(const Assignment& assignment) {
  const std::scoped_lock lock(mutex_);
  assignment_ = assignment;
  has_news_ = true;
  ordered_.notify_all();
}

TaskReport ShardJob::Report() const {
  std::unique_lock lock(mutex_);
  TaskReport report = report_;
  if (owner_ == nullptr) return report;
  *report.mutable_shard() = owner_->Status();
  const Plan& plan = owner_->plan();
  report.set_generation(plan.generation());
  ReportTrouble(board_, plan, report);
  for (const int rank : RanksTakingPart(plan)) {
    if (!demux_->Reaches(rank)) report.add_unconnected(plan.workers(rank).ticket());
  }
  lock.unlock();
  table_.AddTo(report);
  return report;
}

void ShardJob::Fail(const absl::Status& status) {
  if (ended_) return;
  spdlog::error("job {}: {}", assignment_.job_id(), status.message());
  MarkFailed(report_, status);
  host_->ReportSoon();
}

absl::Status ShardJob::Serve(const Open& open, WorkerStream& stream) {
  return open.rows() ? table_.Serve(open, stream) : board_.Serve(open, stream);
}

}  // namespace tandem
