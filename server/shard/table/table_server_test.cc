#include "server/shard/table/table_server.h"

#include <deque>
#include <numeric>
#include <random>

#include "tests/support/expect.h"

namespace tandem {
namespace {

using Frames = FrameHandler::OutgoingFrames;
using Keys = std::vector<uint64_t>;
using Rows = std::map<uint64_t, std::vector<float>>;

constexpr char kMembers[] =
    "layout { table { width: 1 zeros: 1 } } workers { ticket: 8 } workers { ticket: 9 } "
    "owners { name: 'a' ticket: 1 } owners { name: 'b' ticket: 2 } ";
constexpr char kRaw[] = " table { push { raw {} } pull { raw {} } } workers: 2";

// A push of a gradient of 2 for each key, in a plan of one range.
WorkerFrame PushOf(int64_t tick, const Keys& keys) {
  WorkerFrame frame;
  frame.mutable_row_push()->set_tick(tick);
  RowList& list = *frame.mutable_row_push()->add_lists();
  list.mutable_keys()->Assign(keys.begin(), keys.end());
  std::vector<float> gradients(keys.size(), 2);
  list.set_values(RowCodec(CodecConfig(), 1).Encode(absl::MakeSpan(gradients)));
  return frame;
}

float ValueIn(const Frames& outgoing) {
  EXPECT_EQ(outgoing.size(), 1);
  return ops::Load<float>(std::string(outgoing.at(0).frame.row_reply().values()).data());
}

Rows RowsOf(TableSnapshot& snapshot) {
  Rows rows;
  for (RowBlock block = snapshot.Next(); !block.keys.empty(); block = snapshot.Next()) {
    const size_t floats = block.values.size() / block.keys.size();
    for (size_t i = 0; i < block.keys.size(); ++i)
      rows[block.keys[i]].assign(&block.values[i * floats], &block.values[i * floats] + floats);
  }
  return rows;
}

// Two shards and two workers. What shard a sends to b waits in `wire_`.
class TableServerTest : public testing::Test {
 protected:
  void Start(const std::string& job, const std::string& ranges = "ranges { primary: 1 }",
             const std::string& job_of_b = "") {
    const Plan plan = Parse<Plan>(kMembers + ranges);
    a_ = TableServer::Create(Parse<Job>(job + kRaw), plan, 0, nullptr, [this](int, auto frame) {
           wire_.push_back(std::move(frame));
         }).value();
    b_ = TableServer::Create(Parse<Job>(job + kRaw + job_of_b), plan, 1, nullptr,
                             [](int, const auto&) {})
             .value();
    Reopen();
  }
  void Regroup(const std::string& ranges) {
    a_->Regroup(Parse<Plan>(kMembers + ranges), 0);
    b_->Regroup(Parse<Plan>(kMembers + ranges), 1);
    Reopen();
  }
  void Reopen() {
    wire_.clear();
    if (a_->StreamsToBackups().empty()) return;
    ASSERT_OK(a_->ReceiveFromBackup(1, Parse<OwnerFrame>("opened {}")));
  }
  // Returns what a then has for the workers.
  Frames Deliver(size_t most = SIZE_MAX) {
    Frames out = a_->Tick(0);
    for (; most > 0 && !wire_.empty(); --most, a_->Tick(0)) {
      const Frames receipts = b_->backup_receiver().Receive(0, wire_.front(), 0).value();
      wire_.pop_front();
      const Frames due = a_->ReceiveFromBackup(1, receipts.at(0).frame).value();
      out.insert(out.end(), due.begin(), due.end());
    }
    return out;
  }

  absl::StatusOr<Frames> Send(int rank, const std::string& frame, double now = 0) {
    return a_->Receive(rank, Parse<WorkerFrame>(frame), now);
  }
  Frames Push(int rank, int64_t tick, const Keys& keys = {0}) {
    return a_->Receive(rank, PushOf(tick, keys), 0).value();
  }
  static Rows Values(const TableServer& server) { return RowsOf(*server.SnapshotValues()); }
  static TaskReport ReportOf(const TableServer& server) {
    TaskReport report;
    server.AddTo(report);
    return report;
  }
  // The rows that the checkpoint writes, and whether they are only the changed ones.
  std::pair<size_t, bool> Checkpoint(int number, int base) {
    for (const int rank : {0, 1})
      EXPECT_OK(Send(rank, absl::StrCat("save { checkpoint: ", number, " }")));
    const std::unique_ptr<TableSnapshot> cut = a_->TakeCut(number);
    const bool incremental = !cut->KeepChangedRows(Parse<CheckpointOrder>(absl::StrCat(
                                                       "number: ", number, " base: ", base)))
                                  .empty();
    return {RowsOf(*cut).size(), incremental};
  }
  static Keys Range(uint64_t first, size_t count) {
    Keys keys(count);
    std::iota(keys.begin(), keys.end(), first);
    return keys;
  }

  static constexpr char kLockstep[] = "sync { bsp {} } table { sgd {} learning_rate: 1 }";
  static constexpr char kOnArrival[] = "table { sgd {} learning_rate: 1 damping: false }";
  static constexpr char kBackupOnB[] = "ranges { primary: 1 backups { shard: 2 id: 5 } }";

  std::unique_ptr<TableServer> a_;
  std::unique_ptr<TableServer> b_;
  std::deque<WorkerFrame> wire_;
};

TEST_F(TableServerTest, InLockstepAPullWaitsForEveryWorkersPartInItsTicks) {
  Start(kLockstep);
  EXPECT_TRUE(Push(0, 0).empty());
  EXPECT_TRUE(Push(0, 0).empty());
  EXPECT_TRUE(Send(0, "row_pull { after: 1 list { keys: 0 } }")->empty());
  EXPECT_EQ(ValueIn(Push(1, 0)), -2);
  Push(1, 0);
  Push(0, 1);
  EXPECT_EQ(ValueIn(Send(0, "row_pull { after: 1 list { keys: 0 } }").value()), -2);
  EXPECT_TRUE(Send(0, "row_pull { after: 2 list { keys: 0 } }")->empty());
  EXPECT_EQ(ValueIn(Send(1, "worker_clock { ticks: 2 }").value()), -3);
}

TEST_F(TableServerTest, UnderAQuorumNoPullWaitsForAnotherWorkerButTheLastTest) {
  Start(kOnArrival);
  for (const int tick : {0, 1, 1, 2}) Push(0, tick);
  EXPECT_EQ(ValueIn(Send(0, "row_pull { after: 3 list { keys: 0 } }").value()), -3);
  ASSERT_OK(Send(0, "worker_clock { ticks: 3 version: 2 resting: true }"));
  EXPECT_TRUE(Send(0, "row_pull { settled: 2 skips_laggards: true list { keys: 0 } }", 7)->empty());
  EXPECT_EQ(ValueIn(a_->Tick(8)), -3);

  ASSERT_OK(Send(0, "worker_clock { ticks: 3 version: 4 resting: true }"));
  EXPECT_TRUE(Send(0, "row_pull { settled: 4 list { keys: 0 } }", 9)->empty());
  EXPECT_TRUE(a_->Tick(100).empty());
  Push(1, 0);
  Frames answer = Send(1, "worker_clock { ticks: 1 version: 4 resting: true }").value();
  std::erase_if(answer, [](const auto& out) { return out.frame.has_safe_ticks(); });
  EXPECT_EQ(ValueIn(answer), -4);
}

TEST_F(TableServerTest, APushInSeveralFramesCountsOnceItIsWhole) {
  Start(kOnArrival, "ranges { primary: 1 } ranges { primary: 1 }");
  uint64_t other = 0;
  while (RangeOfKey(other, 2) == 0) ++other;
  WorkerFrame first = PushOf(0, {other});
  first.mutable_row_push()->set_continued(true);
  first.mutable_row_push()->mutable_lists(0)->set_range(1);
  ASSERT_OK(a_->Receive(0, first, 0));
  EXPECT_TRUE(Values(*a_).empty());
  Push(0, 0);
  ASSERT_OK(a_->Receive(0, first, 0));
  Push(0, 1);
  EXPECT_EQ(Values(*a_), (Rows{{0, {-2}}, {other, {-1}}}));
}

TEST_F(TableServerTest, AMalformedFrameIsRefusedAndChangesNothing) {
  Start(kLockstep, "ranges { primary: 1 } ranges { primary: 2 }");
  uint64_t foreign = 0;
  while (RangeOfKey(foreign, 2) == 0) ++foreign;
  EXPECT_ERROR(Send(0, absl::StrCat("row_pull { list { keys: ", foreign, " } }")),
               "not this shard's");
  EXPECT_ERROR(Send(0, "row_pull { list { ranks: 0 } }"), "not this shard's");
  EXPECT_ERROR(Send(0, "row_push { lists { keys: 0 range: 1 values: '\\0\\0\\0\\0' } }"),
               "not this shard's");
  EXPECT_ERROR(Send(0, "row_push { lists { keys: 0 } }"), "0 bytes where 4 belong");
  EXPECT_ERROR(Send(0, "row_push { lists { keys: 0 values: '\\0\\0\\xc0\\x7f' } }"), "NaN");
  EXPECT_ERROR(Send(0, "row_push { hot_set: 1 }"), "route is impossible");
  EXPECT_ERROR(Send(0, "control {}"), "not a frame for this table");
  Push(0, 0);
  Push(1, 0);
  EXPECT_EQ(ValueIn(Send(0, "row_pull { list { keys: 0 } }").value()), -2);
}

TEST_F(TableServerTest, AReceiptWaitsForTheBackupWhichThenCountsEachPushOnce) {
  Start(kOnArrival, kBackupOnB);
  Push(0, 0);
  EXPECT_TRUE(Send(0, "worker_clock { ticks: 1 resting: true }")->empty());
  EXPECT_TRUE(a_->Tick(0).empty());
  EXPECT_EQ(Deliver().at(0).frame.safe_ticks(), 1);
  // The backup gets the second push and not the third, and the worker hears of neither.
  Push(0, 1);
  Deliver();
  Push(0, 2);
  Regroup("ranges { primary: 2 }");
  for (const int tick : {1, 2}) ASSERT_OK(b_->Receive(0, PushOf(tick, {0}), 0));
  EXPECT_EQ(Values(*b_), (Rows{{0, {-3}}}));
}

// The rows are of several frames, and change, come and go between those. Streams break too.
TEST_F(TableServerTest, ABackupThatIsFilledDuringTrainingEqualsItsPrimary) {
  for (const std::string table : {"adam {}", "admit_after: 2", "memory_mb: 12 when_full: EVICT",
                                  "memory_mb: 12 when_full: REFUSE"}) {
    // A new backup has seen none of the recent updates by which steps are damped.
    Start("table { damping: false " + table + " }");
    std::mt19937_64 random(1);
    int64_t tick = 0;
    for (int pass = 0; pass < 2; ++pass) Push(0, tick++, Range(0, 400000));
    Regroup(kBackupOnB);
    EXPECT_TRUE(ReportOf(*b_).backups().complete().empty());
    for (int turn = 0; turn < 40; ++turn) {
      Push(0, tick++, Range(random() % 500000, 5000));
      if (turn % 7 == 0) Reopen();
      Deliver(2);
    }
    Deliver();
    EXPECT_THAT(ReportOf(*b_).backups().complete(), testing::ElementsAre(5));
    const Rows before = Values(*a_);
    Regroup("ranges { primary: 2 backups { shard: 1 id: 6 complete: true } }");
    EXPECT_TRUE(Values(*b_) == before) << table;
    EXPECT_EQ(ReportOf(*a_).shard().table().backup_rows(), before.size());
  }
}

TEST_F(TableServerTest, ABackupWithNoRoomIsDroppedAndNeverServed) {
  Start(kOnArrival, kBackupOnB, " table { memory_mb: 1 }");
  Push(0, 0, Range(0, 100000));
  Deliver();
  EXPECT_THAT(ReportOf(*b_).backups().without_room(), testing::ElementsAre(5));
  EXPECT_EQ(ReportOf(*b_).shard().table().backup_rows(), 0);
  Regroup("ranges { primary: 2 }");
  EXPECT_TRUE(ReportOf(*b_).backups().lacks_rows());
  EXPECT_ERROR(b_->Connect(Parse<Open>("owner: 'b'")), "lacks rows");
  EXPECT_EQ(b_->SnapshotValues(), nullptr);
}

TEST_F(TableServerTest, ACheckpointHasTheRowsThatChangedSinceItsBase) {
  using Written = std::pair<size_t, bool>;
  Start(std::string(kOnArrival) + " table { memory_mb: 1 when_full: EVICT }");
  Push(0, 0, Range(0, 1000));
  EXPECT_EQ(Checkpoint(1, 0), Written(1000, false));
  Push(0, 1, Range(995, 10));
  EXPECT_EQ(Checkpoint(2, 1), Written(10, true));
  // The second was not stored.
  Push(0, 2, Range(0, 3));
  EXPECT_EQ(Checkpoint(3, 1), Written(13, true));
  EXPECT_EQ(Checkpoint(4, 3), Written(0, true));
  // Another shard has written the base; most rows have changed; rows have been evicted.
  EXPECT_EQ(Checkpoint(6, 5), Written(1005, false));
  Push(0, 3, Range(0, 40000));
  EXPECT_EQ(Checkpoint(7, 6), Written(40000, false));
  Push(0, 4, Range(40000, 3000));
  EXPECT_FALSE(Checkpoint(8, 7).second);
}

}  // namespace
}  // namespace tandem
