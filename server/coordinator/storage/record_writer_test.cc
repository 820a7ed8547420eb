#include "server/coordinator/storage/record_writer.h"

#include <atomic>
#include <future>
#include <vector>

#include "tests/support/expect.h"

namespace tandem {
namespace {

constexpr double kLong = 200;

JobRecord Record(const std::string& id, int restarts = 0) {
  return Parse<JobRecord>(absl::StrCat("status { id: '", id, "' } restarts: ", restarts));
}

TEST(RecordWriter, ASlowWriteHoldsUpOnlyItsOwnJobAndIsFollowedByTheLatestRecord) {
  std::promise<void> begun;
  std::promise<void> released;
  std::vector<int> written;
  RecordWriter writer(
      [&](const JobRecord& record) {
        if (record.status().id() != "slow") return absl::OkStatus();
        if (written.empty()) {
          begun.set_value();
          released.get_future().wait();
        }
        written.push_back(record.restarts());
        return absl::OkStatus();
      },
      kLong);
  writer.Write(Record("slow", 1));
  begun.get_future().wait();
  writer.Write(Record("slow", 2));
  writer.Write(Record("slow", 3));
  writer.Write(Record("other"));
  EXPECT_TRUE(writer.Await({"other"}, kLong));
  EXPECT_FALSE(writer.Await({"other", "slow"}, 0));
  released.set_value();
  EXPECT_TRUE(writer.Await({"slow"}, kLong));
  EXPECT_TRUE(writer.IsStored("slow"));
  EXPECT_THAT(written, testing::ElementsAre(1, 3));
}

TEST(RecordWriter, AFailedWriteIsReportedAndTriedAgain) {
  std::atomic<bool> full = true;
  RecordWriter writer(
      [&](const JobRecord& /*record*/) {
        return full ? absl::InternalError("the disk is full") : absl::OkStatus();
      },
      kLong);
  writer.Write(Record("1"));
  EXPECT_TRUE(writer.Await({"1"}, kLong));
  EXPECT_FALSE(writer.IsStored("1"));
  EXPECT_FALSE(writer.AnyIsPending());
  EXPECT_EQ(writer.ErrorOf("1"), "the disk is full");
  full = false;
  writer.RetryFailed();
  EXPECT_TRUE(Eventually([&] { return writer.IsStored("1"); }));
  EXPECT_EQ(writer.ErrorOf("1"), "");
}

}  // namespace
}  // namespace tandem
