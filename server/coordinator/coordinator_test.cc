#include "server/coordinator/coordinator.h"

#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <set>

#include "common/base/version.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

constexpr char kJob[] = "model { linear {} } data { train: 'rows.csv' } workers: 1 ";
constexpr char kGuestJob[] = "name: 'mine' model { guest {} } eval { every_steps: 0 } workers: 1 ";

// A store in memory, in which the calls for some keys can be made to hang.
class StallingStore final : public Store {
 public:
  void Stall(const std::string& prefix) {
    const std::scoped_lock lock(mutex_);
    stalled_ = prefix;
    changed_.notify_all();
  }
  void Release() { Stall("no key starts so"); }
  void AwaitHangingCall() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return hanging_ > 0; });
  }
  int TakeRecordReads() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(record_reads_, 0);
  }

  std::string Describe(const std::string& key) const override { return key; }
  absl::Status Put(const std::string& key, std::string_view bytes) override {
    const auto lock = Enter(key);
    blobs_[key] = bytes;
    return absl::OkStatus();
  }
  absl::StatusOr<BlobInfo> Stat(const std::string& key) override {
    ASSIGN_OR_RETURN(const std::string bytes, Get(key));
    return BlobInfo{std::ssize(bytes), bytes};
  }
  absl::Status PutFile(const std::string& key, const Path& file) override {
    return Put(key, ReadFile(file).value());
  }
  absl::Status Create(const std::string& key, std::string_view bytes) override {
    const auto lock = Enter(key);
    return blobs_.emplace(key, bytes).second ? absl::OkStatus() : absl::AlreadyExistsError(key);
  }
  absl::Status Read(const std::string& key, Take take) override {
    const auto lock = Enter(key);
    if (key.ends_with("record.pb")) ++record_reads_;
    return blobs_.contains(key) ? take(blobs_[key]) : absl::NotFoundError(key);
  }
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    const auto lock = Enter(folder);
    std::set<std::string> names;
    for (const auto& [key, bytes] : blobs_) {
      if (key.starts_with(folder))
        names.insert(key.substr(0, key.find('/', folder.size())).substr(folder.size()));
    }
    return std::vector(names.begin(), names.end());
  }
  absl::Status Remove(const std::string& key) override {
    const auto lock = Enter(key);
    blobs_.erase(key);
    return absl::OkStatus();
  }

 private:
  std::unique_lock<std::mutex> Enter(const std::string& key) {
    std::unique_lock lock(mutex_);
    ++hanging_;
    changed_.notify_all();
    changed_.wait(lock, [&] { return !key.starts_with(stalled_); });
    --hanging_;
    return lock;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string stalled_ = "no key starts so";
  int hanging_ = 0;
  int record_reads_ = 0;
  std::map<std::string, std::string> blobs_;
};

class CoordinatorTest : public testing::Test {
 protected:
  ~CoordinatorTest() override { store_->Release(); }

  void Start(const std::string& settings = "") {
    coordinator_.reset();
    auto config = Parse<ServerConfig>(settings);
    config.set_state_dir(TestDir().string());
    coordinator_ = JobCoordinator::Start(config, &guard_, store_).value();
  }

  // As an earlier release would have left it, with no entry in the index.
  void PutRecord(const std::string& id, const std::string& status, const std::string& job = kJob) {
    const auto record =
        Parse<JobRecord>(absl::StrCat("format_version: 1 has_trained: true job { ", job,
                                      "} status { id: '", id, "' ", status, " }"));
    ASSERT_OK(store_->Put("jobs/" + id + "/record.pb", record.SerializeAsString()));
  }

  std::string Submit() {
    return coordinator_->Submit(Caller::WithoutTls(), Parse<Job>(kJob)).value();
  }
  JobStatus Cancel(const std::string& id) {
    return coordinator_->Cancel(Parse<CancelRequest>("job_id: '" + id + "'"), [] { return false; })
        .value();
  }
  absl::StatusOr<JobStatus> Resume(const std::string& id) {
    return coordinator_->Resume(Caller::WithoutTls(), Parse<ResumeRequest>("job_id: '" + id + "'"));
  }
  JobStatus::State StateOf(const std::string& id) {
    return coordinator_->Status(id).value().jobs(0).state();
  }
  Orders Heartbeat(const std::string& member) {
    return coordinator_
        ->Heartbeat(Caller::WithoutTls(),
                    Parse<MemberReport>(absl::StrCat(
                        "incarnation: 1 member { protocol: ", kProtocol, " ", member, " }")))
        .value();
  }
  void ShardHeartbeat() { Heartbeat("name: 's' role: SHARD addresses: '127.0.0.1:1'"); }

  const std::shared_ptr<StallingStore> store_ = std::make_shared<StallingStore>();
  Guard guard_;
  std::unique_ptr<JobCoordinator> coordinator_;
};

TEST_F(CoordinatorTest, AStalledStoreBlocksNeitherHeartbeatsNorTheStatusAndLosesNoChange) {
  Start();
  const std::string id = Submit();
  store_->Stall("jobs/");
  EXPECT_EQ(Cancel(id).state(), JobStatus::CANCELLED);
  store_->AwaitHangingCall();
  EXPECT_EQ(Heartbeat("name: 'w'").epoch(), 1);
  EXPECT_EQ(coordinator_->Status("").value().members_size(), 1);
  EXPECT_EQ(coordinator_->Stop(), "the jobs' records to be stored");
  store_->Release();
  EXPECT_TRUE(Eventually([&] { return !coordinator_->Stop().has_value(); }));
  Start();
  EXPECT_EQ(StateOf(id), JobStatus::CANCELLED);
}

TEST_F(CoordinatorTest, AJobWhoseCheckpointsCannotBeReadHoldsUpNoOther) {
  PutRecord("1-aaaa", "state: QUEUED");
  PutRecord("2-bbbb", "state: QUEUED");
  store_->Stall("jobs/1-aaaa/checkpoints/");
  Start();
  std::set<std::string> assigned;
  EXPECT_TRUE(Eventually([&] {
    ShardHeartbeat();
    for (const char* worker : {"name: 'a'", "name: 'b'"}) {
      const Orders orders = Heartbeat(worker);
      for (const Assignment& assignment : orders.assignments())
        assigned.insert(assignment.job_id());
    }
    return !assigned.empty();
  }));
  store_->AwaitHangingCall();
  EXPECT_THAT(assigned, testing::ElementsAre("2-bbbb"));
}

TEST_F(CoordinatorTest, OldJobsLeaveMemoryAndASuccessorReadsOnlyTheOpenAndTheListed) {
  Start();
  const std::string open = Submit();
  const std::string old = Submit();
  Cancel(old);
  for (int i = 0; i < 300; ++i) Cancel(Submit());
  EXPECT_TRUE(Eventually(
      [&] { return StateOf(old) == JobStatus::CANCELLED && store_->TakeRecordReads() == 1; }));

  Start();
  EXPECT_EQ(store_->TakeRecordReads(), 1 + Scheduler::kListedEndedJobs);
  const ClusterStatus status = coordinator_->Status("").value();
  ASSERT_EQ(status.jobs_size(), 1 + Scheduler::kListedEndedJobs);
  EXPECT_EQ(status.jobs(0).id(), open);
  EXPECT_TRUE(Submit().starts_with("303-"));
  EXPECT_ERROR(coordinator_->Status("../epochs"), "there is no job");

  ASSERT_OK(Resume(old));
  Start();
  EXPECT_EQ(coordinator_->Status("").value().jobs(1).id(), old);
}

TEST_F(CoordinatorTest, GuestsFindTheirOldJobByItsNameAlsoInAStoreWithNoIndex) {
  PutRecord("1-aaaa", "state: CANCELLED checkpoint_round: 3 examples: 8", kGuestJob);
  PutRecord("2-aaaa", "state: CANCELLED checkpoint_round: 5 examples: 8", kGuestJob);
  for (int serial = 3; serial < 300; ++serial)
    PutRecord(absl::StrCat(serial, "-aaaa"), "state: SUCCEEDED");
  Start();
  store_->TakeRecordReads();
  Start();
  EXPECT_EQ(store_->TakeRecordReads(), Scheduler::kListedEndedJobs);
  EXPECT_EQ(Heartbeat("name: 'g' guest { job_id: '1-aaaa' }").dismissal().reason(),
            "job 1-aaaa was cancelled");
  EXPECT_EQ(
      coordinator_
          ->Join(Caller::WithoutTls(), Parse<JoinRequest>(absl::StrCat("job { ", kGuestJob, "}")))
          .value(),
      "2-aaaa");
  EXPECT_EQ(StateOf("2-aaaa"), JobStatus::QUEUED);
}

TEST_F(CoordinatorTest, AJobOfGuestsCannotBeResumedAsOneOfDaemons) {
  PutRecord("1-aaaa", "state: CANCELLED checkpoint_round: 3", kGuestJob);
  Start();
  EXPECT_ERROR(coordinator_->Resume(
                   Caller::WithoutTls(),
                   Parse<ResumeRequest>(absl::StrCat("job_id: '1-aaaa' job { ", kJob, " }"))),
               "run their program again");
}

TEST_F(CoordinatorTest, TheLimitOfJobsCountsResumedOnesAndSubmissionsOnTheirWay) {
  Start("max_jobs: 1");
  const std::string cancelled = Submit();
  Cancel(cancelled);
  store_->Stall("jobs/2-");
  std::future<std::string> slow = std::async(std::launch::async, [this] { return Submit(); });
  store_->AwaitHangingCall();
  EXPECT_ERROR(coordinator_->Submit(Caller::WithoutTls(), Parse<Job>(kJob)), "limit of 1 jobs");
  store_->Release();
  const std::string queued = slow.get();
  EXPECT_ERROR(Resume(cancelled), "limit of 1 jobs");
  Cancel(queued);
  EXPECT_OK(Resume(cancelled));
}

}  // namespace
}  // namespace tandem
