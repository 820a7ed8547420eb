#include "server/coordinator/scheduler/scheduler.h"

#include "common/base/version.h"
#include "server/coordinator/job/stored_files.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

constexpr char kReady[] =
    "phase: READY findings { train_examples: 9 layout { tensors { shape: 9000 } } }";

class SchedulerTest : public testing::Test {
 protected:
  void Submit(const std::string& id, const std::string& job) {
    scheduler_.Add(Parse<JobRecord>(absl::StrCat("status { id: '", id, "' } job { ", job, " }")));
    scheduler_.Tick(now_);
  }
  // Names that start with "s" are shards'.
  static MemberStatus Named(const std::string& name) {
    return Parse<MemberStatus>(absl::StrCat("protocol: ", kProtocol, " name: '", name, "'",
                                            name[0] == 's' ? " role: SHARD addresses: 'x:1'" : ""));
  }
  absl::Status Hear(const std::string& name, const std::string& rest = "") {
    auto report = Parse<MemberReport>(rest);
    *report.mutable_member() = Named(name);
    return scheduler_.OnReport(report, now_);
  }
  void Task(const std::string& name, const std::string& task) {
    ASSERT_OK(Hear(name, absl::StrCat("tasks { job_id: '1' ticket: ", AssignmentOf(name).ticket(),
                                      " ", task, " }")));
  }
  JobStatus Job(const std::string& id) { return scheduler_.Status(id).value().jobs(0); }
  Assignment AssignmentOf(const std::string& name) {
    MemberReport report;
    *report.mutable_member() = Named(name);
    const Orders orders = scheduler_.OrdersFor(report);
    return orders.assignments().empty() ? Assignment() : orders.assignments(0);
  }
  void Join(std::initializer_list<std::string> names) {
    for (const std::string& name : names) ASSERT_OK(Hear(name));
  }
  void TrainOnOneWorker(const std::string& job) {
    Join({"s1", "w1"});
    Submit("1", job);
    Task("w1", "phase: LOADED");
    Task("w1", kReady);
    Task("s1", "phase: READY");
  }

  void TrainOnTwoWorkers(const std::string& job) {
    Join({"s1", "w1", "w2"});
    Submit("1", "workers: 2 " + job);
    for (const char* report : {"phase: LOADED", kReady}) {
      Task("w1", report);
      Task("w2", report);
    }
    Task("s1", "phase: READY");
  }
  // Only `heard` report meanwhile.
  void Pass(double seconds, std::initializer_list<std::string> heard) {
    for (const double end = now_ + seconds; now_ < end;) {
      scheduler_.Tick(now_ += 0.25);
      Join(heard);
    }
  }

  double now_ = 100;
  std::vector<std::string> notes_;
  Scheduler scheduler_{{.member_timeout = 10}, [this](const JobRun& run, bool /*durable*/) {
                         notes_.insert(notes_.end(), run.new_notes().begin(),
                                       run.new_notes().end());
                       }};
};

TEST_F(SchedulerTest, EachNoteIsAnnouncedOnceAlsoAcrossAResume) {
  Submit("1", "workers: 2");
  scheduler_.Find("1").value()->Cancel();
  ASSERT_OK(scheduler_.Resume("1", Parse<tandem::Job>("workers: 2")));
  EXPECT_THAT(notes_, testing::ElementsAre("submitted", "cancelled", "resumed"));
}

TEST_F(SchedulerTest, AJobSaysWhatItWaitsFor) {
  Submit("1", "workers: 2");
  EXPECT_EQ(Job("1").waiting_for(), "shards: 0 of 1 are up");
  Join({"s1", "w1"});
  EXPECT_EQ(Job("1").waiting_for(), "workers: 1 of 2 are free");
  Join({"w2"});
  Task("w1", "phase: LOADED");
  EXPECT_EQ(Job("1").waiting_for(), "data to load on w2");
  Task("w2", "phase: LOADED");
  Task("w1", kReady);
  EXPECT_EQ(Job("1").waiting_for(), "the model to be built on w2");
  Task("w2", kReady);
  EXPECT_EQ(AssignmentOf("s1").plan().chunks_size(), 3);
  EXPECT_FALSE(AssignmentOf("w1").has_plan());
  Task("s1", "phase: READY");
  EXPECT_TRUE(AssignmentOf("w1").has_plan());
}

TEST_F(SchedulerTest, JobsStartInOrderUnlessOneCanNeverFit) {
  Join({"s1", "w1", "w2"});
  Submit("huge", "workers: 3");
  Submit("1", "workers: 1");
  Submit("2", "workers: 2");
  Submit("3", "workers: 1");
  EXPECT_EQ(Job("1").state(), JobStatus::RUNNING);
  EXPECT_EQ(Job("3").waiting_for(), "an earlier job to start");
  Task("w1", "");
  scheduler_.Find("1").value()->Cancel();
  scheduler_.Tick(now_);
  EXPECT_EQ(Job("2").state(), JobStatus::QUEUED) << "w1 has not let go of job 1 yet";
  Join({"w1"});
  EXPECT_EQ(Job("2").state(), JobStatus::RUNNING);
}

TEST_F(SchedulerTest, TheWorkerWhoseDataDiffersIsNamed) {
  Join({"s1", "w1", "w2", "w3"});
  Submit("1", "workers: 3");
  Task("w1", "phase: LOADED findings { data_digest: 1 }");
  Task("w2", "phase: LOADED");
  Task("w3", "phase: LOADED");
  EXPECT_THAT(Job("1").error(), testing::HasSubstr("the data on worker w1 differs"));
  EXPECT_TRUE(Job("1").bad_input());
}

TEST_F(SchedulerTest, PartsAreMergedAndTheirExamplesAddUp) {
  Join({"s1", "w1", "w2"});
  Submit("1", "workers: 2 batch_size: 1 data { partitioned: true } stop { epochs: 1 }");
  // The column is 1, 3 on one worker and 8 on the other.
  Task("w1",
       "phase: LOADED findings { schema { label { kind: CATEGORY values: ['a', 'c'] } "
       "columns { count: 2 mean: 2 deviation: 1 } } }");
  Task("w2",
       "phase: LOADED findings { data_digest: 1 schema { label { kind: CATEGORY values: 'b' } "
       "columns { count: 1 mean: 8 } } }");
  const Schema schema = AssignmentOf("w2").schema();
  EXPECT_THAT(schema.label().values(), testing::ElementsAre("a", "b", "c"));
  EXPECT_DOUBLE_EQ(schema.columns(0).mean(), 4);
  EXPECT_DOUBLE_EQ(schema.columns(0).deviation(), std::sqrt(26.0 / 3));
  Task("w1", kReady);
  Task("w2", kReady);
  EXPECT_EQ(AssignmentOf("s1").plan().steps(), 9);
}

TEST_F(SchedulerTest, TheFinalModelComesFromTheShardsAndMustHaveTheWorkersHash) {
  TrainOnOneWorker("");
  JobRun& run = *scheduler_.Find("1").value();
  RequestModel(run);
  const uint64_t early = run.state().model_request;
  EXPECT_EQ(AssignmentOf("w1").model_request(), early);
  Task("w1", "phase: FINISHED worker { replica_hash: '0000000000000007' }");
  EXPECT_EQ(AssignmentOf("w1").model_request(), 0);
  OnModelStored(run, early, StoredFile{7});
  EXPECT_EQ(Job("1").state(), JobStatus::RUNNING);
  OnModelStored(run, AssignmentOf("s1").model_request(), StoredFile{8});
  EXPECT_THAT(Job("1").error(), testing::HasSubstr("the stored model has the hash"));
}

TEST_F(SchedulerTest, AModelThatKeepsFailingIsAskedForTenTimesAndThenOnlyByAnExport) {
  TrainOnOneWorker("checkpoint { at_end: false }");
  JobRun& run = *scheduler_.Find("1").value();
  const std::string finished = "phase: FINISHED worker { replica_hash: '0000000000000007' }";
  int uploads = 0;
  for (const double end = now_ + 3600; now_ < end;) {
    Task("w1", finished);
    Task("s1", "phase: READY");
    scheduler_.Tick(now_ += 1);
    if (run.state().model_request == 0) continue;
    ++uploads;
    OnModelStored(run, run.state().model_request, absl::UnavailableError("away"));
  }
  EXPECT_EQ(uploads, 10);
  EXPECT_EQ(Job("1").state(), JobStatus::RUNNING);
  EXPECT_THAT(Job("1").warning(), testing::HasSubstr("`tandem export` tries again"));
  RequestModel(run);
  OnModelStored(run, run.state().model_request, StoredFile{7});
  EXPECT_EQ(Job("1").state(), JobStatus::SUCCEEDED);
}

TEST_F(SchedulerTest, ACheckpointsFileIsRetriedAfterPassingErrorsForTwoMinutes) {
  TrainOnOneWorker("checkpoint { every_rounds: 1 }");
  JobRun& run = *scheduler_.Find("1").value();
  const uint64_t number = run.state().checkpointer->order().number();
  EXPECT_FALSE(RetriesCheckpointFile(run, number, absl::PermissionDeniedError("no")));
  const double start = now_;
  while (now_ < start + 200 && RetriesCheckpointFile(run, number, absl::UnavailableError("503"))) {
    Task("w1", kReady);
    Task("s1", "phase: READY");
    scheduler_.Tick(now_ += 1);
  }
  EXPECT_NEAR(now_ - start, 120, 1);
  EXPECT_TRUE(WantsCheckpoint(run, number));
}

TEST_F(SchedulerTest, BelowItsMinimumAJobWaitsAndSaysSo) {
  TrainOnTwoWorkers("");
  Pass(9, {"s1", "w1"});
  EXPECT_EQ(Job("1").workers_size(), 2);
  Pass(2, {"s1", "w1"});
  EXPECT_EQ(Job("1").waiting_for(), "workers: it has 1 and needs 2");
  EXPECT_TRUE(AssignmentOf("s1").plan().paused());
  Join({"w3"});
  EXPECT_FALSE(AssignmentOf("w3").has_plan());
  Task("w3", kReady);
  EXPECT_EQ(AssignmentOf("w3").plan().workers(1).standing(), Plan::Worker::JOINER);
  EXPECT_EQ(Job("1").waiting_for(), "");
}

TEST_F(SchedulerTest, TheOnlyWorkerWithTheModelIsAwaitedUntilAnotherIsFree) {
  TrainOnOneWorker("");
  Pass(100, {"s1"});
  EXPECT_THAT(Job("1").waiting_for(), testing::HasSubstr("the only worker that has the model"));
  Join({"w2"});
  EXPECT_EQ(Job("1").workers(0).name(), "w2");
}

TEST_F(SchedulerTest, AJobGrowsToItsMaximumButNotAtAQueuedJobsCost) {
  TrainOnOneWorker("max_workers: 2");
  Join({"w2", "w3"});
  EXPECT_EQ(AssignmentOf("w2").job_id(), "1");
  EXPECT_EQ(AssignmentOf("w3").job_id(), "");
  Submit("2", "");
  Task("w2", std::string(kReady) + " findings { data_digest: 9 }");
  EXPECT_EQ(Job("1").warning(), "set aside worker w2: its data differs from the job's");
  Pass(1, {"s1", "w1", "w2", "w3"});
  EXPECT_EQ(AssignmentOf("w2").job_id(), "");
  EXPECT_EQ(AssignmentOf("w3").job_id(), "2");
}

TEST_F(SchedulerTest, AFailedWorkerIsSetAsideAndTheLastFailsTheJob) {
  TrainOnTwoWorkers("");
  Task("w1", "phase: FAILED error: 'NaN'");
  EXPECT_EQ(Job("1").warning(), "set aside worker w1: NaN");
  EXPECT_FALSE(AssignmentOf("w2").plan().paused());
  Task("w2", "phase: FAILED error: 'NaN'");
  EXPECT_EQ(Job("1").error(), "worker w2: NaN");
}

TEST_F(SchedulerTest, AWorkerThatCannotBuildTheModelGivesWayToAFreeOne) {
  // A failed worker is known by its incarnation, which no other member may share.
  auto bad = Parse<MemberReport>("incarnation: 2");
  *bad.mutable_member() = Named("w1");
  ASSERT_OK(scheduler_.OnReport(bad, now_));
  Join({"s1", "w2"});
  Submit("1", "workers: 1");
  const Orders orders = scheduler_.OrdersFor(bad);
  ASSERT_EQ(orders.assignments_size(), 1);
  MergeText(absl::StrCat("tasks { job_id: '1' ticket: ", orders.assignments(0).ticket(),
                         " phase: FAILED error: 'out of memory' }"),
            bad);
  ASSERT_OK(scheduler_.OnReport(bad, now_));
  EXPECT_EQ(Job("1").warning(), "set aside worker w1: out of memory");
  EXPECT_EQ(AssignmentOf("w2").job_id(), "1");
  Task("w2", "phase: FAILED error: 'no library'");
  EXPECT_EQ(Job("1").error(), "worker w2: no library");
}

TEST_F(SchedulerTest, AJobThatNeedsEveryWorkerFailsWithOneThatCannotBuildTheModel) {
  Join({"s1", "w1", "w2", "w3"});
  Submit("1", "workers: 2 data { partitioned: true }");
  Task("w1", "phase: FAILED error: 'out of memory'");
  EXPECT_EQ(Job("1").error(), "worker w1: out of memory");
}

TEST_F(SchedulerTest, ItsOwnPauseIsNotHeldAgainstTheMembers) {
  TrainOnTwoWorkers("");
  scheduler_.Tick(now_ + 60);
  EXPECT_EQ(Job("1").waiting_for(), "");
}

TEST_F(SchedulerTest, AnOverdueMemberGetsNoJob) {
  Join({"s0", "w0"});
  Pass(2, {});
  TrainOnOneWorker("");
  EXPECT_EQ(Job("1").workers(0).name(), "w1");
  EXPECT_EQ(Job("1").shards_size(), 1);
}

TEST_F(SchedulerTest, ATwinIsRefusedButARestartedMemberIsTaken) {
  TrainOnOneWorker("");
  EXPECT_ERROR(Hear("w1", "incarnation: 2"), "there is already a worker w1");
  EXPECT_EQ(Job("1").state(), JobStatus::RUNNING);
  Pass(2, {"s1"});
  EXPECT_OK(Hear("w1", "incarnation: 2"));
  EXPECT_EQ(Job("1").waiting_for(), "its checkpoint to be verified");
}

}  // namespace
}  // namespace tandem
