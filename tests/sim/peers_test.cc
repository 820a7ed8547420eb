// Trainers that own the chunks, each on a thread, over real streams on loopback. The oracle is one
// worker alone, or all of them with whole models.

#include <atomic>
#include <deque>
#include <thread>

#include "common/layout/layout.h"
#include "common/net/listener.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/reference/strict_device.h"
#include "tests/support/expect.h"
#include "tests/support/toy_data.h"
#include "worker/data/load_data.h"
#include "worker/learner/learner.h"
#include "worker/train/trainer.h"
#include "worker/transport/peers/peer_streams.h"

namespace tandem {
namespace {

using testing::FloatNear;
using testing::Pointwise;

struct Member {
  std::unique_ptr<Device> device;
  std::unique_ptr<Learner> learner;
  ExchangeService exchange;
  std::unique_ptr<Listener> listener;
  std::unique_ptr<Transport> transport;
  std::unique_ptr<Trainer> trainer;
};

struct Trained {
  std::vector<float> model;
  WorkerStatus status;
};

// The first worker has the strict device, which stands in for a GPU.
Trained Train(const Job& job) {
  const JobData data = LoadData(job, "").value();
  Assignment assignment;
  *assignment.mutable_job() = job;
  Plan& plan = *assignment.mutable_plan();
  plan.set_shape(job.plan().has_bcube()  ? Plan::BCUBE
                 : job.plan().has_ring() ? Plan::RING
                                         : Plan::DIRECT);
  if (job.plan().has_bcube()) plan.set_levels(job.plan().bcube().levels());
  std::deque<Member> members(job.workers());
  for (Member& member : members) {
    const int rank = plan.workers_size();
    member.device = rank == 0 ? NewStrictDevice() : NewCpuDevice(1);
    member.learner = Learner::Create(job, rank, data, member.device.get()).value();
    member.listener = Listener::Start({"127.0.0.1:0"}, {&member.exchange}).value();
    Plan::Worker& worker = *plan.add_workers();
    worker.set_name(absl::StrCat(rank));
    worker.add_addresses(member.listener->bound()[0].ToString());
    for (int level = 0; level < plan.levels(); ++level) worker.add_links(worker.addresses(0));
  }
  *plan.mutable_schema() = data.schema;
  *plan.mutable_layout() = members[0].learner->layout();
  plan.set_steps(job.stop().steps());
  plan.set_only_workers_hold_model(true);
  DealChunks(plan);
  CutFragments(job, plan);

  std::atomic<bool> failed = false;
  std::vector<std::jthread> threads;
  for (Member& member : members) {
    assignment.set_rank(static_cast<int>(threads.size()));
    member.transport = NewPeerStreams(assignment, member.exchange, {});
    const auto on_wait = [&] { return failed ? absl::CancelledError() : absl::OkStatus(); };
    member.trainer =
        Trainer::Create(assignment, {member.learner.get(), member.transport.get(), Now, on_wait})
            .value();
    threads.emplace_back([&] {
      absl::Status status;
      while (status.ok() && !failed && !member.trainer->rounds().done())
        status = member.trainer->Advance();
      EXPECT_OK(status);
      if (!status.ok()) failed = true;
    });
  }
  threads.clear();

  Trained trained{std::vector<float>(ValueCount(plan.layout())), members[0].trainer->Status()};
  for (const Member& member : members) {
    const auto chunks = member.trainer->CopyModel().value();
    for (const auto& [index, values] : chunks)
      std::ranges::copy(values, &trained.model[plan.chunks(index).offset()]);
  }
  EXPECT_EQ(
      trained.status.replica_hash(),
      HashText(HashParameters(
                   0, absl::MakeConstSpan(trained.model).first(ParameterCount(plan.layout()))) +
               HashParameters(
                   ParameterCount(plan.layout()),
                   absl::MakeConstSpan(trained.model).subspan(ParameterCount(plan.layout())))));
  return trained;
}

Job BspJob(const std::string& changes) {
  return Parse<Job>(
      ToyJobText(TestDir()) +
      "sync { bsp {} } workers: 4 batch_size: 6 stop { steps: 8 } eval { every_steps: 5 } "
      "optimizer { adamw { epsilon: 1e-3 } clip_norm: 0.3 } " +
      changes);
}

TEST(Peers, EveryPlanTrainsAsOneWorkerDoesOnTheWholeBatch) {
  const Trained alone = Train(BspJob("workers: 1 batch_size: 24 plan { direct {} }"));
  for (const char* plan : {"ring {}", "direct {}", "bcube {}", "ring {} sharded: true",
                           "direct {} sharded: true", "bcube {} sharded: true"}) {
    const Trained trained = Train(BspJob(absl::StrCat("plan { ", plan, " }")));
    EXPECT_THAT(trained.model, Pointwise(FloatNear(1e-5), alone.model)) << plan;
    EXPECT_NEAR(trained.status.metrics().loss(), alone.status.metrics().loss(), 1e-5) << plan;
  }
}

// Tied tensors, dropout, statistics, a batch in parts, and a worker that owns nothing.
TEST(Peers, EachModelTrainsShardedAsItDoesWhole) {
  std::string text;
  for (int i = 0; i < 400; ++i) absl::StrAppend(&text, i * i, " ");
  const std::string file = WriteTestFile("text.txt", text);
  for (const char* model : {"gpt { layers: 2 heads: 2 width: 32 context: 8 dropout: 0.1 }",
                            "resnet18 { width: 2 }", "cnn { channels: 4 }", "linear {}"}) {
    Job job = BspJob("workers: 3 accumulation: 2 stop { steps: 2 } plan { ring {} }");
    *job.mutable_model() = Parse<ModelConfig>(model);
    if (job.model().has_gpt()) *job.mutable_data() = Parse<DataConfig>("train: '" + file + "'");
    const Trained whole = Train(job);
    job.mutable_plan()->set_sharded(true);
    const Trained sharded = Train(job);
    EXPECT_THAT(sharded.model, Pointwise(FloatNear(2e-4), whole.model)) << model;
    EXPECT_NEAR(sharded.status.metrics().loss(), whole.status.metrics().loss(), 1e-4) << model;
  }
}

// The owner of the first chunk fails a job whose replicas' hashes differ.
TEST(Peers, LospAndLossyCodecsKeepOneReplicaAndLearn) {
  for (const char* changes :
       {"plan { ring {} } sync { losp { min_steps: 4 merge_after: 1 } }",
        "plan { bcube {} } sync { losp { min_steps: 2 merge_after: 1 fragments: 2 } } push { zfp { "
        "bits: 8 } } "
        "pull { int4 {} }",
        "plan { ring {} sharded: true } sync { bsp {} } push { int4 {} } pull { int8 {} }",
        "plan { bcube {} sharded: true error_feedback: true } sync { bsp {} } push { top_k { "
        "density: 0.2 } } pull { zfp {} }"}) {
    const Trained trained = Train(Parse<Job>(ToyJobText(TestDir()) + "workers: 4 " + changes));
    EXPECT_GT(trained.status.metrics().accuracy(), 0.95) << changes;
  }
}

}  // namespace
}  // namespace tandem
