#include <utility>

#include "common/base/status.h"
#include "common/sync/plan.h"
#include "tests/sim/fake_member.h"

namespace tandem {
namespace {

class FakeShard final : public FakeTask {
 public:
  explicit FakeShard(Surroundings* world) : world_(world) {}
  FakeShard(const FakeShard&) = delete;
  FakeShard& operator=(const FakeShard&) = delete;
  ~FakeShard() override { Hang(); }

  absl::Status Act(uint64_t /*random*/) override {
    if (core_ == nullptr) {
      ASSIGN_OR_RETURN(core_,
                       Owner::Create(assignment.job(), assignment.plan(), assignment.rank()));
      if (!assignment.resume_from().empty()) {
        ASSIGN_OR_RETURN(const CheckpointReader checkpoint,
                         world_->OpenCheckpoint(assignment.resume_from()));
        RETURN_IF_ERROR(core_->Restore(checkpoint));
      }
    } else if (assignment.plan().generation() > core_->plan().generation()) {
      Hang();
      RETURN_IF_ERROR(core_->Regroup(assignment.plan(), assignment.rank()));
    }
    core_->Order(assignment.checkpoint());
    Post({});
    for (const auto& [rank, wire] : std::map(links_)) {
      if (!wire->broken) continue;
      links_.erase(rank);
      Post(core_->Disconnect(rank));
    }
    return absl::OkStatus();
  }

  absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated) override {
    if (core_ == nullptr) return absl::OkStatus();
    const int rank = wire->open.rank();
    if (const auto link = links_.find(rank); link == links_.end() || link->second != wire) {
      absl::StatusOr<Owner::Letters> letters = core_->Connect(wire->open);
      wire->broken = !letters.ok();
      if (!letters.ok()) return absl::OkStatus();
      if (const std::shared_ptr<Wire> old = std::exchange(links_[rank], wire)) old->broken = true;
      Post(*letters);
    } else if (!wire->up.empty()) {
      ASSIGN_OR_RETURN(Owner::Letters letters, core_->Receive(rank, wire->up.front()));
      if (!repeated) wire->up.pop_front();
      Post(letters);
    }
    return absl::OkStatus();
  }

  TaskReport Report() const override {
    TaskReport report;
    if (core_ == nullptr) return report;
    report.set_phase(TaskReport::READY);
    report.set_generation(core_->plan().generation());
    for (const int rank : RanksTakingPart(core_->plan())) {
      if (!links_.contains(rank)) report.add_unconnected(core_->plan().workers(rank).ticket());
    }
    return report;
  }

  absl::Span<const float> Model(int chunk) const override { return core_->Published(chunk); }

 private:
  void Hang() {
    for (const auto& [rank, wire] : std::exchange(links_, {})) wire->broken = true;
  }

  void Post(const Owner::Letters& letters) {
    for (const Owner::Letter& letter : letters) {
      for (const int rank : letter.ranks) {
        if (links_.contains(rank)) links_[rank]->down.push_back(letter.frame);
      }
    }
    if (std::optional<CheckpointShare> taken = core_->TakeShare()) share = std::move(taken);
  }

  Surroundings* world_;
  std::unique_ptr<Owner> core_;
  std::map<int, std::shared_ptr<Wire>> links_;
};

}  // namespace

std::unique_ptr<FakeTask> NewFakeShard(Surroundings* world) {
  return std::make_unique<FakeShard>(world);
}

}  // namespace tandem
