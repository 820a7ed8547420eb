#include "server/shard/table/table_host.h"

#include <algorithm>
#include <utility>

#include "common/aggregate/quorum.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {

TableHost::TableHost(TaskHost* host, Access access)
    : host_(host),
      access_(std::move(access)),
      from_workers_(
          &mutex_, [this] { OnFrame(); }, [this] { host_->ReportSoon(); }),
      from_shards_(&mutex_, [this] { OnFrame(); }, [this] { host_->ReportSoon(); }) {}

absl::Status TableHost::Start(const Assignment& first, const CheckpointReader* checkpoint) {
  if (!first.plan().layout().has_table()) return absl::OkStatus();
  const auto send = [this](int owner, WorkerFrame frame) {
    if (const auto outbox = outboxes_.find(owner); outbox != outboxes_.end())
      outbox->second->Push(std::move(frame));
  };
  ASSIGN_OR_RETURN(std::unique_ptr<TableServer> server,
                   TableServer::Create(first.job(), first.plan(), first.rank(), checkpoint, send));
  const std::scoped_lock lock(mutex_);
  server_ = std::move(server);
  OpenStreams(first.job_id());
  ticker_.emplace(kTickSeconds, [this] { Tick(); });
  return absl::OkStatus();
}

void TableHost::Follow(const Assignment& orders) {
  std::unique_lock lock(mutex_);
  checkpoint_order_ = orders.checkpoint();
  if (server_ == nullptr || orders.plan().generation() <= server_->plan().generation()) return;
  lock.unlock();
  CloseStreamsToBackups();
  lock.lock();
  server_->Regroup(orders.plan(), orders.rank());
  OpenStreams(orders.job_id());
}

void TableHost::End() {
  ticker_.reset();
  CloseStreamsToBackups();
  const std::scoped_lock lock(mutex_);
  from_workers_.Close();
  from_shards_.Close();
}

void TableHost::OpenStreams(const std::string& job_id) {
  const Plan& plan = server_->plan();
  from_workers_.Attach(server_.get(), plan.generation());
  from_shards_.Attach(&server_->backup_receiver(), plan.generation());
  for (auto& [owner, open] : server_->StreamsToBackups()) {
    open.set_job_id(job_id);
    to_backups_.emplace_back(plan.owners(owner), std::move(open), access_,
                             std::bind_front(&TableHost::TakeFromBackup, this, owner));
  }
}

// A stream's thread takes the lock, so the streams end without it.
void TableHost::CloseStreamsToBackups() {
  std::unique_lock lock(mutex_);
  std::deque<DialedStream> streams;
  streams.swap(to_backups_);
  lock.unlock();
  for (DialedStream& stream : streams) stream.Close();
  streams.clear();
  lock.lock();
  outboxes_.clear();
}

void TableHost::TakeFromBackup(int owner, DialedStream::Arrival arrival) {
  const std::scoped_lock lock(mutex_);
  if (!from_workers_.serving()) return;
  if (arrival.outbox != nullptr) outboxes_[owner] = std::move(arrival.outbox);
  from_workers_.Follow(arrival.frame.ok() ? server_->ReceiveFromBackup(owner, *arrival.frame)
                                          : arrival.frame.status());
}

void TableHost::Tick() {
  const std::scoped_lock lock(mutex_);
  if (from_workers_.serving()) from_workers_.Post(server_->Tick(Now()));
}

void TableHost::OnFrame() {
  moved_.notify_all();
  const HeldRanges& ranges = server_->ranges();
  const bool has_filled = ranges.full() && !std::exchange(was_full_, true);
  if (std::exchange(backup_events_, ranges.backup_events()) != ranges.backup_events() || has_filled)
    host_->ReportSoon();
}

void TableHost::AddTo(TaskReport& report) const {
  const std::scoped_lock lock(mutex_);
  if (server_ == nullptr) return;
  const Plan& plan = server_->plan();
  server_->AddTo(report);
  ReportTrouble(from_workers_, plan, report);
  if (!from_shards_.failure().ok()) MarkFailed(report, from_shards_.failure());
  for (const int rank : RanksTakingPart(plan)) {
    if (!from_workers_.Has(rank)) report.add_unconnected(plan.workers(rank).ticket());
  }
  for (const DialedStream& stream : to_backups_) {
    if (std::optional<TaskReport::Outage> outage = stream.outage())
      *report.mutable_backups()->add_outages() = *std::move(outage);
  }
}

RowStream TableHost::StreamOf(std::unique_ptr<TableSnapshot> snapshot) {
  const int64_t rows = snapshot->RowsLeft();
  const std::shared_ptr<TableSnapshot> shared(snapshot.release(), [this](TableSnapshot* ended) {
    const std::scoped_lock lock(mutex_);
    delete ended;
    from_workers_.Post(server_->Proceed());
  });
  return {server_->index(), server_->plan().ranges_size(), rows, [this, shared] {
            const std::scoped_lock lock(mutex_);
            RowBlock block = shared->Next();
            from_workers_.Post(server_->Proceed());
            return block;
          }};
}

std::optional<RowStream> TableHost::Values() {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<TableSnapshot> snapshot = server_->SnapshotValues();
  if (snapshot == nullptr) return std::nullopt;
  return StreamOf(std::move(snapshot));
}

bool TableHost::AddRows(CheckpointShare& share, const Cancelled& cancelled) {
  std::unique_lock lock(mutex_);
  if (server_ == nullptr) return true;
  for (; !cancelled(); moved_.wait_for(lock, Seconds(0.02))) {
    // Workers may save before this shard has the order, which says what the rows may build on.
    if (checkpoint_order_.number() != share.number) continue;
    std::unique_ptr<TableSnapshot> cut = server_->TakeCut(share.number);
    if (cut == nullptr) continue;
    for (const int range : cut->KeepChangedRows(checkpoint_order_))
      share.manifest.add_incremental_ranges(range);
    share.rows = StreamOf(std::move(cut));
    return true;
  }
  return false;
}

}  // namespace tandem
