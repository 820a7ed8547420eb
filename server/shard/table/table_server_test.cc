#include "server/shard/table/table_server.h"

#include "tests/support/expect.h"

namespace tandem {
namespace {

class TableServerTest : public testing::Test {
 protected:
  absl::StatusOr<FrameHandler::OutgoingFrames> Send(int rank, const std::string& frame) {
    return owner_->Receive(rank, Parse<WorkerFrame>(frame), 0);
  }
  // A gradient of 2 for key 0, which is this shard's.
  FrameHandler::OutgoingFrames Push(int rank, int tick) {
    return Send(rank, absl::StrCat("row_push { tick: ", tick,
                                   " lists { keys: 0 values: '\\0\\0\\0\\x40' } }"))
        .value();
  }
  static float ValueIn(const FrameHandler::OutgoingFrames& outgoing) {
    EXPECT_EQ(outgoing.size(), 1);
    return ops::Load<float>(std::string(outgoing.at(0).frame.row_reply().values()).data());
  }

  const std::unique_ptr<TableServer> owner_ =
      TableServer::Create(
          Parse<Job>("workers: 2 sync { bsp {} } table { sgd {} learning_rate: 1 }"),
          Parse<Plan>(
              "layout { table { width: 1 zeros: 1 } } workers {} workers {} owners {} owners {}"),
          0)
          .value();
};

TEST_F(TableServerTest, APullWaitsForEveryWorkersPartInItsTicks) {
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

TEST_F(TableServerTest, AMalformedFrameIsRefusedAndChangesNothing) {
  uint64_t foreign = 0;
  while (OwnerOfKey(foreign, 2) == 0) ++foreign;
  EXPECT_ERROR(Send(0, absl::StrCat("row_pull { list { keys: ", foreign, " } }")),
               "not this shard's");
  EXPECT_ERROR(Send(0, "row_pull { list { ranks: 0 } }"), "not this shard's");
  EXPECT_ERROR(Send(0, "row_push { lists { keys: 0 } }"), "0 bytes where 4 belong");
  EXPECT_ERROR(Send(0, "row_push { lists { keys: 0 values: '\\0\\0\\xc0\\x7f' } }"), "NaN");
  EXPECT_ERROR(Send(0, "row_push { hot_set: 1 }"), "route is impossible");
  EXPECT_ERROR(Send(0, "control {}"), "not a frame for this table");
  Push(0, 0);
  Push(1, 0);
  EXPECT_EQ(ValueIn(Send(0, "row_pull { list { keys: 0 } }").value()), -2);
}

}  // namespace
}  // namespace tandem
