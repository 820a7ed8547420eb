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
  explicit FakeShard(World* world) : world_(world) {}

  absl::Status Act(uint64_t /*random*/) override {
    const Plan& plan = assignment.plan();
    if (core_ == nullptr) {
      RETURN_IF_ERROR(Begin());
    } else if (plan.generation() > core_->plan().generation()) {
      RETURN_IF_ERROR(core_->Regroup(plan, assignment.rank()));
      if (table_ != nullptr) table_->Regroup(plan);
      Attach();
    }
    core_->Order(assignment.checkpoint());
    chunks_.Tend();
    rows_.Tend();
    ASSIGN_OR_RETURN(const FrameHandler::OutgoingFrames overdue, demux_->Tick(world_->now));
    chunks_.Post(overdue);
    CollectShare();
    return absl::OkStatus();
  }

  absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated) override {
    return (wire->open.rows() ? rows_ : chunks_).Deliver(wire, repeated, world_->now);
  }

  TaskReport Report() const override {
    TaskReport report;
    if (core_ == nullptr) return report;
    report.set_phase(TaskReport::READY);
    report.set_generation(core_->plan().generation());
    core_->AddLagsTo(report);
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
    if (assignment.plan().layout().has_table()) {
      ASSIGN_OR_RETURN(table_,
                       TableServer::Create(assignment.job(), assignment.plan(), assignment.rank()));
    }
    Attach();
    if (assignment.resume_from().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const CheckpointReader checkpoint,
                     world_->OpenCheckpoint(assignment.resume_from()));
    if (table_ != nullptr) RETURN_IF_ERROR(table_->Restore(checkpoint));
    return core_->Restore(checkpoint);
  }

  void Attach() {
    demux_ = std::make_unique<RelayDemux>(core_.get(), assignment.rank());
    chunks_.Attach(demux_.get());
    rows_.Attach(table_.get());
  }

  void CollectShare() {
    if (std::optional<CheckpointShare> taken = core_->TakeShare()) dense_share_ = std::move(taken);
    if (!dense_share_.has_value()) return;
    if (table_ != nullptr) {
      const std::optional<TableServer::Snapshot> cut = table_->TakeCut(dense_share_->number);
      if (!cut.has_value()) return;
      dense_share_->rows = {assignment.rank(), core_->plan().owners_size(), cut->rows,
                            [this, id = cut->id] { return table_->store().ReadSnapshot(id); }};
    }
    share = std::exchange(dense_share_, std::nullopt);
  }

  World* world_;
  std::unique_ptr<SyncServer> core_;
  std::unique_ptr<RelayDemux> demux_;
  std::unique_ptr<TableServer> table_;
  FakeStreamServer chunks_;
  FakeStreamServer rows_;
  std::optional<CheckpointShare> dense_share_;
};

}  // namespace

std::unique_ptr<FakeTask> NewFakeShard(World* world) { return std::make_unique<FakeShard>(world); }

}  // namespace tandem
