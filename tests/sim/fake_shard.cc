#include <map>
#include <utility>

#include "common/base/status.h"
#include "common/placement/plan.h"
#include "server/shard/dense/relay_demux.h"
#include "server/shard/table/table_server.h"
#include "tests/sim/fake_member.h"

namespace tandem {
namespace {

class FakeShard final : public FakeTask {
 public:
  FakeShard(std::string name, World* world) : name_(std::move(name)), world_(world) {}

  absl::Status Act(uint64_t /*random*/) override {
    const Plan& plan = assignment.plan();
    if (core_ == nullptr) {
      RETURN_IF_ERROR(Begin());
    } else if (plan.generation() > core_->plan().generation()) {
      RETURN_IF_ERROR(core_->Regroup(plan, assignment.rank()));
      to_backups_.clear();
      if (table_ != nullptr) table_->Regroup(plan, assignment.rank());
      Attach();
    }
    core_->Order(assignment.checkpoint());
    chunks_.Tend();
    rows_.Tend();
    from_shards_.Tend();
    for (auto& [owner, stream] : to_backups_) stream.Tend();
    if (table_ != nullptr) rows_.Post(table_->Tick(world_->now));
    ASSIGN_OR_RETURN(const FrameHandler::OutgoingFrames overdue, demux_->Tick(world_->now));
    chunks_.Post(overdue);
    CollectShare();
    return absl::OkStatus();
  }

  absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated) override {
    if (wire->server == name_) {
      return (wire->open.from_shard() ? from_shards_
              : wire->open.rows()     ? rows_
                                      : chunks_)
          .Deliver(wire, repeated, world_->now);
    }
    for (auto& [owner, stream] : to_backups_) {
      const std::optional<OwnerFrame> frame = stream.Take(wire, repeated);
      if (!frame.has_value()) continue;
      ASSIGN_OR_RETURN(const FrameHandler::OutgoingFrames outgoing,
                       table_->ReceiveFromBackup(owner, *frame));
      rows_.Post(outgoing);
    }
    return absl::OkStatus();
  }

  TaskReport Report() const override {
    TaskReport report;
    if (core_ == nullptr) return report;
    report.set_phase(TaskReport::READY);
    report.set_generation(core_->plan().generation());
    core_->AddLagsTo(report);
    if (table_ != nullptr) table_->AddTo(report);
    for (const auto& [owner, stream] : to_backups_) stream.AddOutage(report);
    report.mutable_outages()->Swap(report.mutable_backups()->mutable_outages());
    for (const int rank : RanksTakingPart(core_->plan())) {
      if (!demux_->Reaches(rank) || (table_ != nullptr && !rows_.Has(rank)))
        report.add_unconnected(core_->plan().workers(rank).ticket());
    }
    return report;
  }

  std::map<int, std::vector<float>> Model() const override {
    std::map<int, std::vector<float>> chunks;
    for (int i = 0; i < core_->plan().chunks_size(); ++i) {
      const absl::Span<const float> values = core_->GlobalWeights(i);
      if (!values.empty()) chunks[i].assign(values.begin(), values.end());
    }
    return chunks;
  }

  void Poison() override {}

 private:
  absl::Status Begin() {
    ASSIGN_OR_RETURN(core_, SyncServer::Create(assignment.job(), assignment.plan(),
                                               assignment.rank(), world_->log_bytes));
    std::optional<CheckpointReader> checkpoint;
    if (!assignment.resume_from().empty()) {
      ASSIGN_OR_RETURN(checkpoint, world_->OpenCheckpoint(assignment.resume_from()));
    }
    if (assignment.plan().layout().has_table()) {
      const auto send = [this](int owner, WorkerFrame frame) {
        if (to_backups_.contains(owner)) to_backups_.at(owner).Send(std::move(frame));
      };
      ASSIGN_OR_RETURN(table_,
                       TableServer::Create(assignment.job(), assignment.plan(), assignment.rank(),
                                           checkpoint.has_value() ? &*checkpoint : nullptr, send));
    }
    Attach();
    return checkpoint.has_value() ? core_->Restore(*checkpoint) : absl::OkStatus();
  }

  void Attach() {
    demux_ = std::make_unique<RelayDemux>(core_.get(), assignment.rank());
    chunks_.Attach(demux_.get());
    if (table_ == nullptr) return;
    rows_.Attach(table_.get());
    from_shards_.Attach(&table_->backup_receiver());
    for (const auto& [owner, open] : table_->StreamsToBackups())
      to_backups_.try_emplace(owner, world_, name_, open.owner(), open);
  }

  void CollectShare() {
    if (std::optional<CheckpointShare> taken = core_->TakeShare()) dense_share_ = std::move(taken);
    if (!dense_share_.has_value()) return;
    if (table_ != nullptr) {
      if (assignment.checkpoint().number() != dense_share_->number) return;
      const std::shared_ptr<TableSnapshot> cut = table_->TakeCut(dense_share_->number);
      if (cut == nullptr) return;
      for (const int range : cut->KeepChangedRows(assignment.checkpoint()))
        dense_share_->manifest.add_incremental_ranges(range);
      dense_share_->rows = {assignment.rank(), core_->plan().ranges_size(), cut->RowsLeft(),
                            [cut] { return cut->Next(); }};
    }
    share = std::exchange(dense_share_, std::nullopt);
  }

  const std::string name_;
  World* world_;
  std::unique_ptr<SyncServer> core_;
  std::unique_ptr<RelayDemux> demux_;
  std::unique_ptr<TableServer> table_;
  FakeStreamServer chunks_;
  FakeStreamServer rows_;
  FakeStreamServer from_shards_;
  // By owner.
  std::map<int, FakeStream> to_backups_;
  std::optional<CheckpointShare> dense_share_;
};

}  // namespace

std::unique_ptr<FakeTask> NewFakeShard(std::string name, World* world) {
  return std::make_unique<FakeShard>(std::move(name), world);
}

}  // namespace tandem
