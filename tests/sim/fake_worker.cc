// A worker of the simulated cluster: the production Trainer, on the simulation's clock and wires,
// with a model whose gradients are known.

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/status.h"
#include "kernels/ops/ops.h"
#include "tests/sim/fake_lookups.h"
#include "tests/sim/fake_pieces.h"
#include "tests/sim/fake_step.h"
#include "tests/sim/fake_transport.h"
#include "tests/sim/round_auditor.h"
#include "worker/train/trainer.h"

namespace tandem {
namespace {

class KnownGradients final : public FakeStep {
 public:
  explicit KnownGradients(World* world) : FakeStep(world->device, kFakeParameters), world_(world) {}

  void Poison() { poisoned_ = true; }
  bool poisoned() const { return poisoned_; }
  void SetTestLoss(double loss) { test_loss_ = loss; }

  absl::StatusOr<Syncs> Attach(const SyncContext& context) override {
    rounds_ = context.rounds;
    Syncs syncs;
    if (job().plan().sharded()) {
      auto pieces = std::make_unique<FakePieces>(context, weights());
      RETURN_IF_ERROR(pieces->Restore(context));
      pieces_ = pieces.get();
      syncs.push_back(std::move(pieces));
      return syncs;
    }
    // BSP has momentum, so that its replicas part if an optimizer's state is lost on the way.
    velocity_.resize(job().sync().has_bsp() ? kFakeParameters : 0);
    context.state->Add({"first_moment", velocity_.data(), StateDict::Scope::kReplicated});
    if (TableClient* table = TableClient::AddTo(syncs, context))
      lookups_.emplace(job(), world_->workers_started++, table);
    ASSIGN_OR_RETURN(DenseSync * dense, AddDenseSync(syncs, context));
    auto auditor = std::make_unique<RoundAuditor>(rounds_, dense, gradient().data());
    auditor_ = auditor.get();
    syncs.push_back(std::move(auditor));
    if (const std::optional<ResumePoint>& resume = context.resume;
        resume.has_value() && resume->own.has_value())
      InheritSteps(*resume->own, dense->replica().global_weights());
    return syncs;
  }

  absl::StatusOr<Readiness> Prepare(const RoundClient& rounds) override {
    const bool steps = rounds.Next() == Action::kComputeGradient;
    bool ready = true;
    if (pieces_ != nullptr && (steps || rounds.Next() == Action::kPush)) {
      ASSIGN_OR_RETURN(ready, pieces_->Pass(rounds.step_scheduler().rounds(), steps));
    } else if (lookups_.has_value() && steps) {
      ASSIGN_OR_RETURN(ready, lookups_->Ready());
    }
    return ready ? Readiness::kReady : Readiness::kAwaitsFrames;
  }

  absl::Status ComputeGradient(double /*job_step*/) override {
    if (pieces_ != nullptr)
      return poisoned_ ? absl::OutOfRangeError("the gradient is NaN") : absl::OkStatus();
    for (int64_t at = 0; at < kFakeParameters; at += ops::kValuesPerSign)
      std::ranges::fill(gradient().subspan(at, ops::kValuesPerSign),
                        poisoned_ ? NAN : GradientOf(rounds_->rank(), at));
    auditor_->OnSteps(1);
    return lookups_.has_value() ? lookups_->Step() : absl::OkStatus();
  }

  absl::Status ApplyGradient(double /*job_step*/, int64_t /*total_steps*/) override {
    if (pieces_ != nullptr) {
      pieces_->Apply();
      return absl::OkStatus();
    }
    float* values = weights().data();
    const float* step = gradient().data();
    for (size_t i = 0; i < velocity_.size(); ++i) velocity_[i] = velocity_[i] / 2 + step[i];
    device().Run(ops::AddScaled{values, values, velocity_.empty() ? step : velocity_.data(),
                                -rate(), kFakeParameters});
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<EvalPartial>> Evaluate(const float* /*weights*/) override {
    ASSIGN_OR_RETURN(const bool ready,
                     lookups_.has_value() ? lookups_->Test(rounds_->progress().rounds()) : true);
    if (!ready) return std::nullopt;
    EvalPartial eval_partial;
    eval_partial.set_examples(1);
    eval_partial.set_loss_sum(test_loss_);
    return eval_partial;
  }

 private:
  const Job& job() const { return rounds_->job(); }
  float rate() const { return static_cast<float>(job().optimizer().learning_rate()); }

  // The unpushed steps in the checkpoint were taken with another rank's gradient, and perhaps in
  // other fragments or beside a late update, so they are made again as this worker's.
  void InheritSteps(const Manifest::Worker& own, const float* global_weights) {
    auditor_->OnSteps(own.steps_since_push());
    std::vector<int64_t>& unpushed = auditor_->unpushed();
    for (int i = 0; i < std::min<int64_t>(std::ssize(unpushed), own.pushed_at_size()); ++i)
      unpushed[i] = own.steps() - own.pushed_at(i);
    const float scale = GradientOf(rounds_->rank(), 0) / GradientOf(own.rank(), 0);
    for (const Plan::Chunk& chunk : rounds_->plan().chunks()) {
      for (int64_t at = chunk.offset(); at < chunk.offset() + chunk.size(); ++at) {
        weights()[at] =
            rounds_->has_quorum() || rounds_->plan().fragments() > 1 || own.pushed_at_size() > 1
                ? global_weights[at] - rate() * static_cast<float>(unpushed[chunk.fragment()]) *
                                           GradientOf(rounds_->rank(), at)
                : std::lerp(global_weights[at], weights()[at], scale);
      }
    }
  }

  World* world_;
  const RoundClient* rounds_ = nullptr;
  std::vector<float> velocity_;
  // A job has pieces, or else an auditor and perhaps a table.
  FakePieces* pieces_ = nullptr;
  RoundAuditor* auditor_ = nullptr;
  std::optional<FakeLookups> lookups_;
  bool poisoned_ = false;
  double test_loss_ = 0;
};

class FakeWorker final : public FakeTask {
 public:
  FakeWorker(std::string name, World* world)
      : name_(std::move(name)), world_(world), step_(world) {}

  absl::Status Act(uint64_t random) override {
    if (!error_.empty()) return absl::OkStatus();
    if (trainer_ == nullptr) return assignment.has_plan() ? Begin() : absl::OkStatus();
    step_.SetTestLoss(static_cast<double>(random % 100));
    RETURN_IF_ERROR(trainer_->Follow(assignment));
    RETURN_IF_ERROR(transport_->Tend(random >> 16));
    absl::Status status = trainer_->Advance();
    world_->late_updates = std::max(world_->late_updates, trainer_->rounds().late_updates());
    if (std::optional<CheckpointShare> saved = trainer_->TakeShare()) share = std::move(saved);
    if (!step_.poisoned() || !absl::IsOutOfRange(status)) return status;
    error_ = status.message();
    return absl::OkStatus();
  }

  absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated) override {
    return transport_ != nullptr ? transport_->Deliver(wire, repeated) : absl::OkStatus();
  }

  TaskReport Report() const override {
    TaskReport report;
    report.set_phase(trainer_ != nullptr || assignment.has_schema() || assignment.has_plan()
                         ? TaskReport::READY
                         : TaskReport::LOADED);
    report.mutable_findings()->set_train_examples(1);
    Layout& layout = *report.mutable_findings()->mutable_layout();
    Layout::Tensor& tensor = *layout.add_tensors();
    tensor.add_shape(kFakeParameters);
    tensor.set_init_bound(1);
    if (HasTable(assignment.job().model())) {
      layout.mutable_table()->set_width(FakeLookups::kWidth);
      layout.mutable_table()->set_zeros(FakeLookups::kWidth);
    }
    if (trainer_ != nullptr) trainer_->AddTo(report);
    report.clear_trace();
    if (!error_.empty()) report.set_phase(TaskReport::FAILED);
    report.set_error(error_);
    return report;
  }

  std::map<int, std::vector<float>> Model() const override {
    return trainer_->rounds().has_model() ? trainer_->CopyModel().value()
                                          : std::map<int, std::vector<float>>();
  }

  void Poison() override { step_.Poison(); }

 private:
  absl::Status Begin() {
    std::optional<CheckpointReader> checkpoint;
    if (!assignment.resume_from().empty()) {
      ASSIGN_OR_RETURN(checkpoint, world_->OpenCheckpoint(assignment.resume_from()));
    }
    transport_ = std::make_unique<FakeTransport>(name_, world_, assignment);
    ASSIGN_OR_RETURN(
        trainer_,
        Trainer::Create(assignment, {&step_, transport_.get(), [this] { return world_->now; }},
                        checkpoint.has_value() ? &*checkpoint : nullptr));
    return absl::OkStatus();
  }

  const std::string name_;
  World* world_;
  KnownGradients step_;
  std::unique_ptr<FakeTransport> transport_;
  std::unique_ptr<Trainer> trainer_;
  std::string error_;
};

}  // namespace

std::unique_ptr<FakeTask> NewFakeWorker(std::string name, World* world) {
  return std::make_unique<FakeWorker>(std::move(name), world);
}

}  // namespace tandem
