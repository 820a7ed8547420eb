#include "tests/sim/direct_training.h"

#include <deque>

#include "common/aggregate/sync_server.h"
#include "common/placement/plan.h"
#include "tests/support/expect.h"
#include "worker/data/load_data.h"
#include "worker/train/learner.h"
#include "worker/train/trainer.h"

namespace tandem {
namespace {

using Inboxes = std::vector<std::deque<Transport::Delivery>>;

// Hands a frame straight to the one owner.
class DirectTransport final : public Transport {
 public:
  DirectTransport(int rank, SyncServer* owner, Inboxes* inboxes)
      : rank_(rank), owner_(owner), inboxes_(inboxes) {}

  void Send(int /*owner*/, WorkerFrame frame) override {
    const SyncServer::OutgoingFrames outgoing = owner_->Receive(rank_, std::move(frame)).value();
    for (const SyncServer::OutgoingFrame& addressed : outgoing) {
      for (const int to : addressed.peers) (*inboxes_)[to].push_back({0, addressed.frame});
    }
  }
  void Connect(const Plan& /*plan*/, bool /*joining*/) override {}
  void AddTo(TaskReport& /*report*/) const override {}
  absl::StatusOr<std::optional<Delivery>> Receive(double /*seconds*/) override {
    auto& inbox = (*inboxes_)[rank_];
    if (inbox.empty()) return std::nullopt;
    Delivery next = inbox.front();
    inbox.pop_front();
    return next;
  }
  Traffic traffic() const override { return {}; }

 private:
  int rank_;
  SyncServer* owner_;
  Inboxes* inboxes_;
};

}  // namespace

Trained Train(const Job& job, const std::vector<Device*>& devices) {
  const JobData data = LoadData(job, "").value();
  Assignment assignment;
  *assignment.mutable_job() = job;
  Plan& plan = *assignment.mutable_plan();
  std::vector<std::unique_ptr<Learner>> learners;
  for (Device* device : devices) {
    learners.push_back(Learner::Create(job, plan.workers_size(), data, device).value());
    plan.add_workers();
  }
  *plan.mutable_schema() = data.schema;
  *plan.mutable_layout() = learners[0]->layout();
  plan.add_owners();
  plan.set_steps(job.stop().steps());
  DealChunks(plan);
  CutFragments(job, plan);
  const auto owner = SyncServer::Create(job, plan, 0).value();
  Inboxes inboxes(devices.size());
  std::deque<DirectTransport> transports;
  std::vector<std::unique_ptr<Trainer>> trainers;
  for (int rank = 0; rank < plan.workers_size(); ++rank) {
    assignment.set_rank(rank);
    trainers.push_back(Trainer::Create(assignment, learners[rank].get(),
                                       &transports.emplace_back(rank, owner.get(), &inboxes))
                           .value());
  }
  while (!trainers[0]->done() && !testing::Test::HasFailure()) {
    for (const auto& trainer : trainers) EXPECT_OK(trainer->Advance());
  }
  Trained trained{.status = trainers[0]->Status()};
  const auto chunks = trainers[0]->CopyModel().value();
  for (const auto& [index, values] : chunks)
    trained.model.insert(trained.model.end(), values.begin(), values.end());
  return trained;
}

}  // namespace tandem
