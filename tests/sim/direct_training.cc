#include "tests/sim/direct_training.h"

#include <deque>

#include "common/aggregate/sync_server.h"
#include "common/placement/plan.h"
#include "tests/sim/queue_transport.h"
#include "tests/support/expect.h"
#include "worker/data/load_data.h"
#include "worker/learner/learner.h"
#include "worker/train/trainer.h"

namespace tandem {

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
  std::deque<QueueTransport> transports;
  const auto send = [&](int rank, StreamId /*stream*/, WorkerFrame frame) {
    const SyncServer::OutgoingFrames outgoing = owner->Receive(rank, std::move(frame)).value();
    for (const SyncServer::OutgoingFrame& addressed : outgoing) {
      for (const int to : addressed.peers) transports[to].Deliver(0, addressed.frame);
    }
  };
  std::vector<std::unique_ptr<Trainer>> trainers;
  for (int rank = 0; rank < plan.workers_size(); ++rank) {
    assignment.set_rank(rank);
    Transport& transport = transports.emplace_back(std::bind_front(send, rank));
    trainers.push_back(Trainer::Create(assignment, {learners[rank].get(), &transport}).value());
  }
  while (!trainers[0]->rounds().done() && !testing::Test::HasFailure()) {
    for (const auto& trainer : trainers) EXPECT_OK(trainer->Advance());
  }
  Trained trained{.status = trainers[0]->Status()};
  const auto chunks = trainers[0]->CopyModel().value();
  for (const auto& [index, values] : chunks)
    trained.model.insert(trained.model.end(), values.begin(), values.end());
  return trained;
}

}  // namespace tandem
