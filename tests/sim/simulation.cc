#include "tests/sim/simulation.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "kernels/cpu/cpu_device.h"
#include "tests/sim/fake_step.h"

namespace tandem {
namespace {

class FunctionStep final : public FakeStep {
 public:
  FunctionStep(Device* device, int64_t size, Simulation::Gradient function)
      : FakeStep(device, size), function_(std::move(function)) {}

  absl::StatusOr<Syncs> Attach(const SyncContext& context) override {
    rounds_ = context.rounds;
    Syncs syncs;
    RETURN_IF_ERROR(AddDenseSync(syncs, context).status());
    return syncs;
  }
  absl::StatusOr<Readiness> Prepare(const RoundClient& /*rounds*/) override {
    return Readiness::kReady;
  }
  absl::Status ComputeGradient(double /*job_step*/) override {
    for (int64_t i = 0; i < std::ssize(weights()); ++i)
      gradient()[i] = function_(rounds_->rank(), steps_, i, weights()[i]);
    ++steps_;
    return absl::OkStatus();
  }
  absl::Status ApplyGradient(double /*job_step*/, int64_t /*total_steps*/) override {
    const auto rate = static_cast<float>(rounds_->job().optimizer().learning_rate());
    for (size_t i = 0; i < weights().size(); ++i) weights()[i] -= rate * gradient()[i];
    return absl::OkStatus();
  }
  absl::StatusOr<std::optional<EvalPartial>> Evaluate(const float* /*weights*/) override {
    return EvalPartial();
  }

 private:
  Simulation::Gradient function_;
  const RoundClient* rounds_ = nullptr;
  int64_t steps_ = 0;
};

}  // namespace

Simulation::Simulation(Job job, int64_t parameters, int owners, const Gradient& gradient,
                       uint64_t seed, std::vector<int> speeds)
    : job_(std::move(job)),
      parameters_(parameters),
      random_(seed),
      speeds_(std::move(speeds)),
      device_(NewCpuDevice(1)) {
  speeds_.resize(job_.workers(), 1);
  Layout::Tensor& tensor = *plan_.mutable_layout()->add_tensors();
  tensor.add_shape(parameters);
  tensor.set_init_bound(1);
  for (int i = 0; i < job_.workers(); ++i) plan_.add_workers();
  for (int i = 0; i < owners; ++i) plan_.add_owners();
  plan_.set_steps(job_.stop().steps());
  DealChunks(plan_);
  CutFragments(job_, plan_);
  for (int i = 0; i < plan_.owners_size(); ++i) {
    owners_.push_back(SyncServer::Create(job_, plan_, i).value());
  }
  Assignment assignment;
  *assignment.mutable_job() = job_;
  *assignment.mutable_plan() = plan_;
  for (int rank = 0; rank < job_.workers(); ++rank) {
    const auto send = [=, this](StreamId stream, WorkerFrame frame) {
      up_[{rank, stream.owner}].push_back(std::move(frame));
    };
    Worker& worker =
        workers_.emplace_back(std::make_unique<FunctionStep>(device_.get(), parameters, gradient),
                              std::make_unique<QueueTransport>(send));
    assignment.set_rank(rank);
    worker.trainer = Trainer::Create(assignment, {worker.step.get(), worker.transport.get(),
                                                  [this] { return now_; }})
                         .value();
  }
}

absl::Status Simulation::Run() {
  for (int turn = 0; turn < 10'000'000; ++turn) {
    if (std::ranges::all_of(workers_, [](const Worker& w) { return w.trainer->rounds().done(); })) {
      return absl::OkStatus();
    }
    now_ += 1e-4 * static_cast<double>(random_() % 1000);
    const auto rank = static_cast<int>(random_() % workers_.size());
    for (int i = 0; i < speeds_[rank]; ++i) RETURN_IF_ERROR(workers_[rank].trainer->Advance());
    RETURN_IF_ERROR(Deliver(rank, static_cast<int>(random_() % owners_.size())));
  }
  return absl::DeadlineExceededError("the job hangs");
}

absl::Status Simulation::Inject(int rank, const OwnerFrame& frame) {
  workers_[rank].transport->Deliver(0, frame);
  return workers_[rank].trainer->Advance();
}

// One frame in eight stays at the head of its link, and so arrives again. A control message is a
// few bytes, so it arrives with the frame before it.
absl::Status Simulation::Deliver(int rank, int owner) {
  auto& up = up_[{rank, owner}];
  for (bool first = true; !up.empty() && (first || up.front().has_control()); first = false) {
    ASSIGN_OR_RETURN(const SyncServer::OutgoingFrames outgoing,
                     owners_[owner]->Receive(rank, up.front(), now_));
    if (random_() % 8 != 0) up.pop_front();
    Post(owner, outgoing);
  }
  ASSIGN_OR_RETURN(const SyncServer::OutgoingFrames overdue, owners_[owner]->Tick(now_));
  Post(owner, overdue);
  auto& down = down_[{rank, owner}];
  for (bool first = true; !down.empty() && (first || down.front().has_control()); first = false) {
    workers_[rank].transport->Deliver(owner, down.front(), now_);
    if (random_() % 8 != 0) down.pop_front();
  }
  return absl::OkStatus();
}

void Simulation::Post(int owner, const SyncServer::OutgoingFrames& outgoing) {
  for (const SyncServer::OutgoingFrame& addressed : outgoing) {
    for (const int to : addressed.peers) down_[{to, owner}].push_back(addressed.frame);
  }
}

std::vector<float> Simulation::FirstValues() const {
  std::vector<float> values(parameters_);
  FillFirstValues(plan_.layout(), SeedFor(job_, Draw::kFirstValues), 0, absl::MakeSpan(values));
  return values;
}

std::vector<float> Simulation::GlobalWeights(int rank) {
  const float* global_weights = workers_[rank].trainer->state().values(StateDict::kModel);
  return {global_weights, global_weights + parameters_};
}

std::vector<float> Simulation::GlobalWeightsAtOwners() const {
  std::vector<float> values;
  for (int chunk = 0; chunk < plan_.chunks_size(); ++chunk) {
    const absl::Span<const float> part = owners_[plan_.chunks(chunk).owner()]->GlobalWeights(chunk);
    values.insert(values.end(), part.begin(), part.end());
  }
  return values;
}

}  // namespace tandem
