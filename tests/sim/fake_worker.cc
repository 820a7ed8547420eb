// A worker whose gradient is a known constant for each rank and block of values. So from the
// samples that a reply lists, it can tell exactly what the reply must hold: each update once, and
// no other.

#include <algorithm>
#include <cmath>

#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "tests/sim/fake_lookups.h"
#include "tests/sim/fake_member.h"
#include "tests/sim/fake_peer.h"
#include "tests/sim/fake_pieces.h"

namespace tandem {
namespace {

// It follows the offset and not the chunk, since a resumed job may be cut into other chunks.
float GradientOf(int rank, int64_t offset) {
  const int64_t block = offset / 4096;
  return static_cast<float>((1 + rank) * (1 + block % 2)) / 8;
}

class FakeWorker final : public FakeTask {
 public:
  FakeWorker(std::string name, Surroundings* world)
      : name_(std::move(name)), world_(world), arena_(world->device) {}

  absl::Status Act(uint64_t random) override {
    if (!error_.empty()) return absl::OkStatus();
    if (core_ == nullptr) return assignment.has_plan() ? Begin() : absl::OkStatus();
    RETURN_IF_ERROR(Follow());
    if (peer_.has_value())
      RETURN_IF_ERROR(peer_->Tend(random >> 16, std::bind_front(&FakeWorker::Take, this)));
    for (FakeStream& stream : streams_) stream.Tend();
    if (table_.has_value()) table_->Observe(*core_);
    switch (core_->Next()) {
      case Action::kComputeGradient: {
        ASSIGN_OR_RETURN(const bool ready,
                         lookups_.has_value() ? lookups_->Step() : Pass(/*gradient=*/true));
        if (ready) Compute();
        break;
      }
      case Action::kApplyGradient:
        Apply();
        break;
      case Action::kPush: {
        ASSIGN_OR_RETURN(const bool ready, Pass(/*gradient=*/false));
        return ready ? Push(1 + static_cast<int>(random % 5000)) : absl::OkStatus();
      }
      case Action::kMerge:
        return Merge();
      case Action::kEvaluate: {
        ASSIGN_OR_RETURN(const bool ready, lookups_.has_value() ? lookups_->Test() : true);
        if (!ready) break;
        EvalPartial eval_partial;
        eval_partial.set_examples(1);
        if (pieces_.has_value()) eval_partial.set_shard_hash(pieces_->Hash());
        eval_partial.set_loss_sum(static_cast<double>(random % 100));
        return core_->OnEvaluated(eval_partial);
      }
      case Action::kDonate:
        return core_->Donate();
      case Action::kSave: {
        ASSIGN_OR_RETURN(CheckpointShare saved, core_->Save(0));
        if (peer_.has_value()) peer_->core().AddState(saved);
        if (pieces_.has_value()) pieces_->Save(saved);
        share = std::move(saved);
        break;
      }
      default:
        break;
    }
    return absl::OkStatus();
  }

  absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated) override {
    if (peer_.has_value()) return peer_->Deliver(wire, repeated);
    for (int stream = 0; stream < std::ssize(streams_) && error_.empty(); ++stream) {
      const std::optional<OwnerFrame> frame = streams_[stream].Take(wire, repeated);
      if (frame.has_value())
        return wire->open.rows() ? table_->Receive(stream, *frame) : core_->Receive(stream, *frame);
    }
    return absl::OkStatus();
  }

  TaskReport Report() const override {
    TaskReport report;
    report.set_phase(core_ != nullptr || assignment.has_schema() || assignment.has_plan()
                         ? TaskReport::READY
                         : TaskReport::LOADED);
    report.mutable_findings()->set_train_examples(1);
    Layout::Tensor& tensor = *report.mutable_findings()->mutable_layout()->add_tensors();
    tensor.add_shape(kFakeParameters);
    tensor.set_init_bound(1);
    if (HasTable(job().model())) {
      Layout::Table& table = *report.mutable_findings()->mutable_layout()->mutable_table();
      table.set_width(FakeLookups::kWidth);
      table.set_zeros(FakeLookups::kWidth);
    }
    if (core_ == nullptr) return report;
    if (core_->done()) report.set_phase(TaskReport::FINISHED);
    if (!error_.empty()) report.set_phase(TaskReport::FAILED);
    report.set_error(error_);
    report.set_generation(plan().generation());
    report.set_has_model(core_->has_model());
    report.set_handed_in(core_->handed_in());
    report.mutable_worker()->set_steps(core_->step_scheduler().steps());
    report.mutable_worker()->set_rounds(core_->progress().rounds());
    report.mutable_worker()->set_job_examples(core_->progress().examples());
    report.mutable_worker()->set_replica_hash(HashText(core_->eval_result().replica_hash()));
    for (const FakeStream& stream : streams_) stream.AddOutage(report);
    if (peer_.has_value()) peer_->AddTo(report);
    return report;
  }

  absl::Span<const float> Model(int chunk) const override {
    if (pieces_.has_value()) return pieces_->Model(chunk);
    if (core_ == nullptr || !core_->has_model()) return {};
    return absl::MakeConstSpan(core_->result() + plan().chunks(chunk).offset(),
                               plan().chunks(chunk).size());
  }

  void Poison() override { poisoned_ = true; }

 private:
  const Job& job() const { return assignment.job(); }
  const Plan& plan() const { return core_->plan(); }

  absl::Status Begin() {
    const auto buffer = [this] { return arena_.New<float>(kFakeParameters); };
    model_ = {buffer(),
              buffer(),
              {job().sync().has_bsp() && !job().plan().sharded() ? buffer() : nullptr}};
    const auto send = [this](int stream, WorkerFrame frame) {
      if (peer_.has_value()) return peer_->Send(stream, std::move(frame));
      streams_[stream].Send(std::move(frame));
    };
    if (WorkersOwn(job())) peer_.emplace(name_, world_, assignment);
    if (job().plan().sharded())
      pieces_.emplace(assignment.plan(), assignment.rank(), std::bind_front(send, kPieceStream));
    core_ = std::make_unique<SyncClient>(JobOfRounds(job()), PlanOfRounds(job(), assignment.plan()),
                                         assignment.rank(), model_, arena_, send);
    unpushed_.assign(plan().chunks_size(), 0);
    if (plan().layout().has_table())
      lookups_.emplace(job(), world_->workers_started++,
                       &table_.emplace(job(), plan(), assignment.rank(), send));
    joiner_ = plan().workers(assignment.rank()).standing() == Plan::Worker::JOINER;
    if (!assignment.resume_from().empty()) {
      ASSIGN_OR_RETURN(const CheckpointReader checkpoint,
                       world_->OpenCheckpoint(assignment.resume_from()));
      ASSIGN_OR_RETURN(const std::optional<Manifest::Worker> own, core_->Restore(checkpoint));
      if (peer_.has_value()) RETURN_IF_ERROR(peer_->core().Restore(checkpoint));
      if (pieces_.has_value()) RETURN_IF_ERROR(pieces_->Restore(checkpoint));
      // The steps that it inherits were taken with another rank's gradient.
      const float* global_weights = core_->replica().global_weights();
      for (int i = 0; own.has_value() && i < kFakeParameters; ++i) {
        model_.weights[i] =
            std::lerp(global_weights[i], model_.weights[i],
                      GradientOf(assignment.rank(), 0) / GradientOf(own->rank(), 0));
      }
      if (own.has_value()) InheritUnpushedSteps(*own);
    } else if (!joiner_) {
      FillFirstValues(plan().layout(), SeedFor(job(), Draw::kFirstValues), 0,
                      absl::MakeSpan(model_.weights, ValueCount(plan().layout())));
      core_->Start();
    }
    return Dial();
  }

  void InheritUnpushedSteps(const Manifest::Worker& own) {
    for (int i = 0; i < plan().chunks_size(); ++i) {
      const Plan::Chunk& chunk = plan().chunks(i);
      unpushed_[i] = i == 0 || chunk.fragment() >= own.pushed_at_size()
                         ? own.steps_since_push()
                         : own.steps() - own.pushed_at(chunk.fragment());
      if (own.pushed_at_size() <= Fragments(plan())) continue;
      // Fragments that have been joined hold unequal numbers of steps, which Expected cannot
      // follow.
      for (int64_t at = chunk.offset(); at < chunk.offset() + chunk.size(); ++at) {
        model_.weights[at] = core_->replica().global_weights()[at] -
                             static_cast<float>(job().optimizer().learning_rate()) *
                                 static_cast<float>(unpushed_[i]) *
                                 GradientOf(assignment.rank(), at);
      }
    }
  }

  absl::Status Take(int stream, OwnerFrame frame) {
    if (stream != kPieceStream) return core_->Receive(stream, frame);
    if (pieces_.has_value()) pieces_->collectives().Receive(std::move(frame));
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Pass(bool gradient) {
    return pieces_.has_value() ? pieces_->Pass(core_->step_scheduler().rounds(), gradient) : true;
  }

  absl::Status Follow() {
    if (assignment.plan().generation() > plan().generation()) {
      if (pieces_.has_value()) return absl::InternalError("a sharded job has changed its plan");
      core_->Regroup(assignment.plan());
      if (table_.has_value()) table_->Regroup(plan());
      RETURN_IF_ERROR(Dial());
    }
    const CheckpointOrder& order = assignment.checkpoint();
    core_->Order(order);
    if (assignment.hand_in()) core_->Leave();
    if (peer_.has_value()) peer_->core().Order(order);
    return absl::OkStatus();
  }

  absl::Status Dial() {
    if (peer_.has_value()) return peer_->Connect(assignment.plan(), !core_->has_model());
    streams_.clear();
    const Routes routes(plan(), assignment.rank());
    for (int stream = 0; stream < routes.streams(); ++stream) {
      streams_.emplace_back(world_, name_, routes.EndOf(plan(), stream).name(),
                            routes.OpenOf(plan(), assignment.rank(), stream, !core_->has_model()));
    }
    return absl::OkStatus();
  }

  void Compute() {
    for (int i = 0; i < plan().chunks_size(); ++i) {
      const Plan::Chunk& chunk = plan().chunks(i);
      const int64_t end = chunk.offset() + chunk.size();
      for (int64_t at = chunk.offset(); at < end; at += 4096) {
        std::fill_n(model_.gradient + at, std::min<int64_t>(4096, end - at),
                    poisoned_ ? NAN : GradientOf(assignment.rank(), at));
      }
      ++unpushed_[i];
    }
    core_->OnGradientComputed();
  }

  // BSP has momentum, so that its replicas part if an optimizer's state is lost on the way.
  void Apply() {
    const auto rate = static_cast<float>(job().optimizer().learning_rate());
    float* velocity = model_.moments[0];
    for (int i = 0; i < kFakeParameters; ++i) {
      model_.weights[i] -=
          rate * (velocity == nullptr ? model_.gradient[i]
                                      : velocity[i] = velocity[i] / 2 + model_.gradient[i]);
    }
    if (pieces_.has_value()) pieces_->Apply();
    core_->OnGradientApplied();
  }

  absl::Status Push(int kept) {
    for (const int chunk : ChunksOfRound(plan(), core_->step_scheduler().rounds()))
      pushed_[chunk] = std::exchange(unpushed_[chunk], 0);
    absl::Status status = core_->Push(/*last=*/false, kept);
    if (status.ok() || !poisoned_) return status;
    error_ = status.message();
    return absl::OkStatus();
  }

  // What that reply must add to the model, or under BSP the gradient that it must hold.
  double Expected(const Reply& reply) const {
    double sum = 0;
    double total = 0;
    for (int rank = 0; rank < reply.samples_size(); ++rank) {
      const auto samples = static_cast<double>(reply.samples(rank));
      const double scale = job().sync().has_bsp()
                               ? 1
                               : -job().optimizer().learning_rate() * samples / job().batch_size();
      sum += samples * scale * GradientOf(rank, plan().chunks(reply.chunk()).offset());
      total += samples;
    }
    return total > 0 ? sum / total : 0;
  }

  absl::Status Merge() {
    const float* global_weights = core_->replica().global_weights();
    std::map<int, float> before;
    for (const auto& [chunk, steps] : pushed_)
      before[chunk] = global_weights[plan().chunks(chunk).offset()];
    int64_t examples = core_->progress().examples();
    core_->Merge();
    for (const auto& [chunk, steps] : std::exchange(pushed_, {})) {
      const Reply& reply = *core_->resend_buffer().ReplyFor(chunk);
      const auto fault = [&](const char* what) {
        return absl::InternalError(
            absl::StrCat("chunk ", reply.chunk(), " of round ", reply.round(), what));
      };
      // A joiner's first round may have ended without it.
      const int64_t counted = reply.kept() == Codec::kClosing ? 0 : steps * job().batch_size();
      if ((steps > 0 || !joiner_) && reply.samples(assignment.rank()) != counted)
        return fault(" does not count this worker's steps once");
      const int64_t offset = plan().chunks(chunk).offset();
      const double got =
          job().sync().has_bsp() ? model_.gradient[offset] : global_weights[offset] - before[chunk];
      if (job().push().has_raw() && !(std::abs(got - Expected(reply)) < 1e-4))
        return fault(" is not the mean of the updates that it lists");
      for (const int64_t samples : reply.samples()) examples += chunk == 0 ? samples : 0;
    }
    joiner_ = false;
    return examples == core_->progress().examples()
               ? absl::OkStatus()
               : absl::InternalError("the job's examples do not add up");
  }

  const std::string name_;
  Surroundings* world_;
  Arena arena_;
  ModelBuffers model_{};
  std::unique_ptr<SyncClient> core_;
  std::optional<TableClient> table_;
  std::optional<FakeLookups> lookups_;
  std::deque<FakeStream> streams_;
  // In place of those, where workers own the chunks.
  std::optional<FakePeer> peer_;
  std::optional<FakePieces> pieces_;
  // By chunk: the steps that are yet to be pushed, and those in flight.
  std::vector<int64_t> unpushed_;
  std::map<int, int64_t> pushed_;
  bool joiner_ = false;
  bool poisoned_ = false;
  std::string error_;
};

}  // namespace

std::unique_ptr<FakeTask> NewFakeWorker(std::string name, Surroundings* world) {
  return std::make_unique<FakeWorker>(std::move(name), world);
}

}  // namespace tandem
