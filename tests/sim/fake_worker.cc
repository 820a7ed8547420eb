// A worker whose gradient is a known constant for each rank and chunk. So from the samples that a
// reply lists, it can tell exactly what the reply must hold: each update once, and no other.

#include <algorithm>
#include <cmath>

#include "common/base/status.h"
#include "common/sync/layout.h"
#include "common/sync/plan.h"
#include "tests/sim/fake_member.h"

namespace tandem {
namespace {

float GradientOf(int rank, int chunk) {
  return static_cast<float>((1 + rank) * (1 + chunk % 2)) / 8;
}

class FakeWorker final : public FakeTask {
 public:
  FakeWorker(std::string name, Surroundings* world)
      : name_(std::move(name)), world_(world), arena_(world->device) {}
  FakeWorker(const FakeWorker&) = delete;
  FakeWorker& operator=(const FakeWorker&) = delete;
  ~FakeWorker() override { Hang(); }

  absl::Status Act(uint64_t random) override {
    if (!error_.empty() || HasLeft()) return absl::OkStatus();
    if (core_ == nullptr) return assignment.has_plan() ? Begin() : absl::OkStatus();
    Follow();
    Dial();
    switch (core_->Next()) {
      case Action::kComputeGradient:
        Compute();
        break;
      case Action::kApplyGradient:
        Apply();
        break;
      case Action::kPush:
        return Push(1 + static_cast<int>(random % 5000));
      case Action::kMerge:
        return Merge();
      case Action::kEvaluate: {
        Tally tally;
        tally.set_examples(1);
        tally.set_loss_sum(static_cast<double>(random % 100));
        return core_->OnEvaluated(tally);
      }
      case Action::kDonate:
        return core_->Donate();
      case Action::kSave: {
        ASSIGN_OR_RETURN(share, core_->Save(0));
        break;
      }
      default:
        break;
    }
    return absl::OkStatus();
  }

  absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated) override {
    const auto link = std::ranges::find(links_, wire, &Link::wire);
    if (link == links_.end() || wire->down.empty() || !error_.empty()) return absl::OkStatus();
    const OwnerFrame frame = wire->down.front();
    if (!repeated) wire->down.pop_front();
    link->down_since.reset();
    return core_->Receive(static_cast<int>(link - links_.begin()), frame);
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
    if (core_ == nullptr) return report;
    if (core_->done()) report.set_phase(TaskReport::FINISHED);
    if (!error_.empty()) report.set_phase(TaskReport::FAILED);
    report.set_error(error_);
    report.set_generation(plan().generation());
    report.set_has_model(core_->has_model());
    report.mutable_worker()->set_rounds(core_->progress().rounds());
    report.mutable_worker()->set_job_examples(core_->progress().examples());
    report.mutable_worker()->set_replica_hash(HashText(core_->verdict().replica_hash()));
    for (int owner = 0; owner < std::ssize(links_); ++owner) {
      const std::optional<double>& since = links_[owner].down_since;
      if (!since.has_value()) continue;
      TaskReport::Outage& outage = *report.add_outages();
      outage.set_shard(plan().owners(owner).name());
      outage.set_seconds(world_->now - *since);
      outage.set_error("no stream");
    }
    return report;
  }

  absl::Span<const float> Model(int chunk) const override {
    if (core_ == nullptr || !core_->has_model()) return {};
    return absl::MakeConstSpan(core_->result() + plan().chunks(chunk).offset(),
                               plan().chunks(chunk).size());
  }

  void Leave() override {
    if (core_ != nullptr) core_->Leave();
  }
  bool HasLeft() const override { return core_ != nullptr && core_->handed_in(); }
  void Poison() override { poisoned_ = true; }

 private:
  struct Link {
    std::shared_ptr<Wire> wire;
    std::optional<double> down_since;
  };

  const Job& job() const { return assignment.job(); }
  const Plan& plan() const { return core_->plan(); }

  absl::Status Begin() {
    const auto buffer = [this] { return arena_.New<float>(kFakeParameters); };
    model_ = {buffer(), buffer(), {job().sync().has_bsp() ? buffer() : nullptr}};
    core_ = std::make_unique<Participant>(job(), assignment.plan(), assignment.rank(), model_,
                                          arena_, [this](int owner, WorkerFrame frame) {
                                            if (links_[owner].down_since.has_value()) return;
                                            links_[owner].wire->up.push_back(std::move(frame));
                                          });
    unpushed_.assign(plan().chunks_size(), 0);
    links_.assign(plan().owners_size(), {nullptr, world_->now});
    joiner_ = plan().workers(assignment.rank()).standing() == Plan::Worker::JOINER;
    if (!assignment.resume_from().empty()) {
      ASSIGN_OR_RETURN(const CheckpointReader checkpoint,
                       world_->OpenCheckpoint(assignment.resume_from()));
      ASSIGN_OR_RETURN(const std::optional<Manifest::Worker> own, core_->Restore(checkpoint));
      // The steps that it inherits were taken with another rank's gradient.
      const float* published = core_->replica().published();
      for (int i = 0; own.has_value() && i < kFakeParameters; ++i) {
        model_.weights[i] =
            std::lerp(published[i], model_.weights[i],
                      GradientOf(assignment.rank(), 0) / GradientOf(own->rank(), 0));
      }
      for (int i = 0; own.has_value() && i < plan().chunks_size(); ++i) {
        unpushed_[i] = i == 0 ? own->steps_since_push()
                              : own->steps() - own->pushed_at(plan().chunks(i).fragment());
      }
    } else if (!joiner_) {
      FillFirstValues(plan().layout(), SeedFor(job(), Draw::kFirstValues), 0,
                      absl::MakeSpan(model_.weights, kFakeParameters));
      core_->Start();
    }
    return absl::OkStatus();
  }

  void Hang() {
    for (const Link& link : links_) {
      if (link.wire != nullptr) link.wire->broken = true;
    }
  }

  void Follow() {
    if (assignment.plan().generation() > plan().generation()) {
      Hang();
      core_->Regroup(assignment.plan());
      links_.assign(plan().owners_size(), {nullptr, world_->now});
    }
    const CheckpointOrder& order = assignment.checkpoint();
    if (order.at_once() && std::exchange(ordered_, order.number()) != order.number())
      core_->OrderSave(order.number());
  }

  void Dial() {
    for (int owner = 0; owner < std::ssize(links_); ++owner) {
      Link& link = links_[owner];
      if (link.wire != nullptr && !link.wire->broken) continue;
      link = {
          world_->wires.emplace_back(std::make_shared<Wire>(name_, plan().owners(owner).name())),
          link.down_since.value_or(world_->now)};
      link.wire->moved = world_->now;
      Open& open = link.wire->open;
      open.set_rank(assignment.rank());
      open.set_incarnation(plan().workers(assignment.rank()).incarnation());
      open.set_owner(link.wire->shard);
      open.set_generation(plan().generation());
      open.set_joining(!core_->has_model());
    }
  }

  void Compute() {
    for (int i = 0; i < plan().chunks_size(); ++i) {
      std::fill_n(model_.gradient + plan().chunks(i).offset(), plan().chunks(i).size(),
                  poisoned_ ? NAN : GradientOf(assignment.rank(), i));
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
    core_->OnGradientApplied();
  }

  absl::Status Push(int kept) {
    for (const int chunk : ChunksOfRound(plan(), core_->pacer().rounds()))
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
      sum += samples * scale * GradientOf(rank, reply.chunk());
      total += samples;
    }
    return total > 0 ? sum / total : 0;
  }

  absl::Status Merge() {
    const float* published = core_->replica().published();
    std::map<int, float> before;
    for (const auto& [chunk, steps] : pushed_)
      before[chunk] = published[plan().chunks(chunk).offset()];
    int64_t examples = core_->progress().examples();
    core_->Merge();
    for (const auto& [chunk, steps] : std::exchange(pushed_, {})) {
      const Reply& reply = *core_->ledger().ReplyFor(chunk);
      const auto fault = [&](const char* what) {
        return absl::InternalError(
            absl::StrCat("chunk ", reply.chunk(), " of round ", reply.round(), what));
      };
      // A joiner's first round may have ended without it.
      if ((steps > 0 || !joiner_) && reply.samples(assignment.rank()) != steps * job().batch_size())
        return fault(" does not count this worker's steps once");
      const int64_t offset = plan().chunks(chunk).offset();
      const double got =
          job().sync().has_bsp() ? model_.gradient[offset] : published[offset] - before[chunk];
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
  std::unique_ptr<Participant> core_;
  std::vector<Link> links_;
  // By chunk: the steps that are yet to be pushed, and those in flight.
  std::vector<int64_t> unpushed_;
  std::map<int, int64_t> pushed_;
  bool joiner_ = false;
  bool poisoned_ = false;
  uint64_t ordered_ = 0;
  std::string error_;
};

}  // namespace

std::unique_ptr<FakeTask> NewFakeWorker(std::string name, Surroundings* world) {
  return std::make_unique<FakeWorker>(std::move(name), world);
}

}  // namespace tandem
