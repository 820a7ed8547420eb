#include "tests/sim/simulation.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/ops/ops.h"

namespace tandem {

Simulation::Simulation(Job job, int64_t parameters, int owners, Gradient gradient, uint64_t seed,
                       std::vector<int> speeds)
    : job_(std::move(job)),
      parameters_(parameters),
      gradient_(std::move(gradient)),
      random_(seed),
      speeds_(std::move(speeds)),
      device_(NewCpuDevice(1)),
      arena_(device_.get()) {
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
  for (int rank = 0; rank < job_.workers(); ++rank) {
    const ModelBuffers model{arena_.New<float>(parameters), arena_.New<float>(parameters)};
    const auto send = [=, this](int owner, WorkerFrame frame) {
      up_[{rank, owner}].push_back(std::move(frame));
    };
    workers_.push_back(
        {model, std::make_unique<SyncClient>(job_, plan_, rank, model, arena_, send)});
  }
}

absl::Status Simulation::Run() {
  for (const Worker& worker : workers_) {
    std::ranges::copy(FirstValues(), worker.model.weights);
    worker.sync_client->Start();
  }
  for (int turn = 0; turn < 10'000'000; ++turn) {
    if (std::ranges::all_of(
            workers_, [](const Worker& w) { return w.sync_client->Next() == Action::kDone; })) {
      return absl::OkStatus();
    }
    const auto rank = static_cast<int>(random_() % workers_.size());
    for (int i = 0; i < speeds_[rank]; ++i) RETURN_IF_ERROR(Act(rank));
    RETURN_IF_ERROR(Deliver(rank, static_cast<int>(random_() % owners_.size())));
  }
  return absl::DeadlineExceededError("the job hangs");
}

absl::Status Simulation::Act(int rank) {
  SyncClient& sync_client = worker(rank);
  const ModelBuffers& model = workers_[rank].model;
  switch (sync_client.Next()) {
    case Action::kComputeGradient:
      for (int64_t i = 0; i < parameters_; ++i) {
        model.gradient[i] =
            gradient_(rank, sync_client.step_scheduler().steps(), i, model.weights[i]);
      }
      sync_client.OnGradientComputed();
      break;
    case Action::kApplyGradient:
      device_->Run(ops::AddScaled{model.weights, model.weights, model.gradient,
                                  -static_cast<float>(job_.optimizer().learning_rate()),
                                  parameters_});
      sync_client.OnGradientApplied();
      break;
    case Action::kPush:
      return sync_client.Push(/*last=*/false, 1 + static_cast<int>(random_() % 5000));
    case Action::kMerge:
      sync_client.Merge();
      break;
    case Action::kEvaluate:
      return sync_client.OnEvaluated(EvalPartial());
    default:
      break;
  }
  return absl::OkStatus();
}

// One frame in eight stays at the head of its link, and so arrives again.
absl::Status Simulation::Deliver(int rank, int owner) {
  if (auto& link = up_[{rank, owner}]; !link.empty()) {
    ASSIGN_OR_RETURN(const SyncServer::OutgoingFrames outgoing,
                     owners_[owner]->Receive(rank, link.front()));
    if (random_() % 8 != 0) link.pop_front();
    for (const SyncServer::OutgoingFrame& addressed : outgoing) {
      for (const int to : addressed.peers) down_[{to, owner}].push_back(addressed.frame);
    }
  }
  if (auto& link = down_[{rank, owner}]; !link.empty()) {
    RETURN_IF_ERROR(worker(rank).Receive(owner, link.front()));
    if (random_() % 8 != 0) link.pop_front();
  }
  return absl::OkStatus();
}

std::vector<float> Simulation::FirstValues() const {
  std::vector<float> values(parameters_);
  FillFirstValues(plan_.layout(), SeedFor(job_, Draw::kFirstValues), 0, absl::MakeSpan(values));
  return values;
}

std::vector<float> Simulation::GlobalWeights(int rank) {
  const float* global_weights = worker(rank).replica().global_weights();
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
