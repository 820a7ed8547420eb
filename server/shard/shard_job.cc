#include "server/shard/shard_job.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/placement/plan.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

// Beyond this many, the memory's bandwidth limits a shard's sums.
constexpr int kMostSumThreads = 8;

}  // namespace

ShardJob::ShardJob(Assignment assignment, TaskHost* host, Access access)
    : JobSession(std::move(assignment), host),
      table_(host, std::move(access)),
      streams_(
          &mutex_, [this] { CollectShare(); }, [host] { host->ReportSoon(); }),
      sum_threads_(std::min<int>(static_cast<int>(std::thread::hardware_concurrency()) - 1,
                                 kMostSumThreads)) {}

void ShardJob::Run() {
  const Assignment first = AwaitOrders([](const Assignment&) { return true; });
  if (const absl::Status status = FollowOrders(first); !status.ok() && !ended()) {
    spdlog::error("job {}: {}", first.job_id(), status.message());
    ChangeReport([&](TaskReport& report) { MarkFailed(report, status); });
  }
  AwaitEnd();
  ticker_.reset();
  table_.End();
  const std::scoped_lock lock(mutex_);
  streams_.Close();
}

absl::Status ShardJob::Prepare(const Assignment& first) {
  ASSIGN_OR_RETURN(std::unique_ptr<SyncServer> owner,
                   SyncServer::Create(first.job(), first.plan(), first.rank()));
  std::optional<CheckpointReader> checkpoint;
  if (!first.resume_from().empty()) {
    ASSIGN_OR_RETURN(checkpoint, host().OpenCheckpoint(first, [this] { return ended(); }));
    RETURN_IF_ERROR(owner->Restore(*checkpoint));
  }
  RETURN_IF_ERROR(table_.Start(first, checkpoint.has_value() ? &*checkpoint : nullptr));
  owner->SetOffload([this](std::function<void()> work) {
    return sum_threads_.TryRun([this, work = std::move(work)] {
      work();
      Tick();
    });
  });
  if (owner->has_quorum()) ticker_.emplace(kTickSeconds, [this] { Tick(); });
  const std::scoped_lock lock(mutex_);
  owner_ = std::move(owner);
  Attach(first.rank());
  return absl::OkStatus();
}

absl::Status ShardJob::FollowOrders(const Assignment& first) {
  RETURN_IF_ERROR(Prepare(first));
  ChangeReport([](TaskReport& report) { report.set_phase(TaskReport::READY); });
  BackgroundTask model_upload;
  BackgroundTask table_upload;
  BackgroundTask checkpoint_upload;
  Assignment last;
  while (std::optional<Assignment> orders = AwaitNewOrders()) {
    // A model on its way is read from the chunks, which a new plan may take away.
    if (orders->plan().generation() != last.plan().generation()) model_upload.Cancel();
    ASSIGN_OR_RETURN(std::optional<CheckpointShare> due, Follow(*orders));
    // A shard is asked only for the final model, when rounds are over and nothing changes any more.
    if (orders->model_request() != 0 && orders->model_request() != last.model_request()) {
      model_upload.Start([this, asked = *orders](const Cancelled& cancelled) {
        host().StoreModel(
            asked, [this](int chunk) { return owner_->GlobalWeights(chunk); }, cancelled);
      });
    }
    if (orders->table_request() != 0 && orders->table_request() != last.table_request()) {
      host().ReportSoon();
      table_upload.Start([this, asked = *orders](const Cancelled& cancelled) {
        if (std::optional<RowStream> rows = table_.Values())
          host().StoreTable(asked, *std::move(rows), cancelled);
      });
    }
    if (due.has_value()) {
      checkpoint_upload.Start([&, share = *std::move(due)](const Cancelled& cancelled) mutable {
        if (table_.AddRows(share, cancelled))
          host().StoreCheckpoint(first.job_id(), std::move(share), cancelled);
      });
    }
    last = *std::move(orders);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<CheckpointShare>> ShardJob::Follow(const Assignment& orders) {
  table_.Follow(orders);
  const std::scoped_lock lock(mutex_);
  if (orders.plan().generation() > owner_->plan().generation()) {
    streams_.Attach(nullptr, 0);
    RETURN_IF_ERROR(owner_->Regroup(orders.plan(), orders.rank()));
    Attach(orders.rank());
  }
  owner_->Order(orders.checkpoint());
  CollectShare();
  return std::exchange(share_, std::nullopt);
}

void ShardJob::Attach(int index) {
  demux_ = std::make_unique<RelayDemux>(owner_.get(), index);
  streams_.Attach(demux_.get(), owner_->plan().generation());
}

void ShardJob::Tick() {
  const std::scoped_lock lock(mutex_);
  if (streams_.serving()) streams_.Follow(demux_->Tick(Now()));
}

void ShardJob::CollectShare() {
  if (std::optional<CheckpointShare> share = owner_->TakeShare()) {
    share_ = std::move(share);
    Wake();
  }
}

TaskReport ShardJob::Report() const {
  TaskReport report = JobSession::Report();
  std::unique_lock lock(mutex_);
  if (owner_ == nullptr) return report;
  *report.mutable_shard() = owner_->Status();
  const Plan& plan = owner_->plan();
  report.set_generation(plan.generation());
  ReportTrouble(streams_, plan, report);
  owner_->AddLagsTo(report);
  for (const int rank : RanksTakingPart(plan)) {
    if (!demux_->Reaches(rank)) report.add_unconnected(plan.workers(rank).ticket());
  }
  lock.unlock();
  table_.AddTo(report);
  return report;
}

absl::Status ShardJob::Serve(const Open& open, WorkerStream& stream) {
  return open.rows() ? table_.Serve(open, stream) : streams_.Serve(open, stream);
}

}  // namespace tandem
