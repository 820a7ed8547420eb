#include "server/shard/table/table_host.h"

#include <algorithm>
#include <utility>

#include "common/base/clock.h"
#include "common/placement/plan.h"

namespace tandem {

TableHost::TableHost(TaskHost* host)
    : host_(host),
      stream_server_(&mutex_, [this] { OnFrame(); }, [this] { host_->ReportSoon(); }) {}

absl::Status TableHost::Start(const Assignment& first, const CheckpointReader* checkpoint) {
  if (!first.plan().layout().has_table()) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::unique_ptr<TableServer> owner,
                   TableServer::Create(first.job(), first.plan(), first.rank()));
  if (checkpoint != nullptr) RETURN_IF_ERROR(owner->Restore(*checkpoint));
  const std::scoped_lock lock(mutex_);
  owner_ = std::move(owner);
  index_ = first.rank();
  stream_server_.Attach(owner_.get(), first.plan().generation());
  return absl::OkStatus();
}

void TableHost::Follow(const Plan& plan) {
  const std::scoped_lock lock(mutex_);
  if (owner_ == nullptr) return;
  stream_server_.Attach(owner_.get(), plan.generation());
  owner_->Regroup(plan);
}

void TableHost::End() {
  const std::scoped_lock lock(mutex_);
  stream_server_.Close();
}

void TableHost::OnFrame() {
  moved_.notify_all();
  if (owner_->store().full() && !std::exchange(was_full_, true)) host_->ReportSoon();
}

void TableHost::AddTo(TaskReport& report) const {
  const std::scoped_lock lock(mutex_);
  if (owner_ == nullptr) return;
  const Plan& plan = owner_->plan();
  *report.mutable_shard()->mutable_table() = owner_->Status();
  ReportTrouble(stream_server_, plan, report);
  for (const int rank : RanksTakingPart(plan)) {
    if (!stream_server_.Has(rank)) report.add_unconnected(plan.workers(rank).ticket());
  }
}

RowStream TableHost::StreamOf(TableServer::Snapshot snapshot) {
  const std::shared_ptr<void> lifetime(nullptr, [=, this](void* /*nothing*/) {
    const std::scoped_lock lock(mutex_);
    owner_->store().EndSnapshot(snapshot.id);
    stream_server_.Post(owner_->Proceed());
  });
  return {index_, owner_->plan().owners_size(), snapshot.rows, [this, snapshot, lifetime] {
            const std::scoped_lock lock(mutex_);
            RowBlock block = owner_->store().ReadSnapshot(snapshot.id);
            stream_server_.Post(owner_->Proceed());
            return block;
          }};
}

RowStream TableHost::Values() {
  const std::scoped_lock lock(mutex_);
  return StreamOf(owner_->SnapshotValues());
}

bool TableHost::AddRows(CheckpointShare& share, const Cancelled& cancelled) {
  std::unique_lock lock(mutex_);
  if (owner_ == nullptr) return true;
  for (; !cancelled(); moved_.wait_for(lock, Seconds(0.02))) {
    if (const std::optional<TableServer::Snapshot> cut = owner_->TakeCut(share.number)) {
      share.rows = StreamOf(*cut);
      return true;
    }
  }
  return false;
}

}  // namespace tandem
