#include "server/coordinator/job/bottleneck.h"

#include "tests/support/expect.h"

namespace tandem {
namespace {

using testing::HasSubstr;

// Two workers over 100 s.
std::string Of(double first_waits, double second_waits, double coding, double second_speed = 10) {
  return Bottleneck(
      Parse<Job>("sync { bsp {} }"),
      Parse<JobStatus>(absl::StrCat(
          "rounds: 9 train_seconds: 100 bytes_pushed: 2500000000 wait_fraction: ",
          (first_waits + second_waits) / 200,
          " workers { name: 'a' train_seconds: 100 examples_per_second: 10 wait_seconds: ",
          first_waits, " coding_seconds: ", coding,
          " } workers { name: 'b' train_seconds: 100 examples_per_second: ", second_speed,
          " wait_seconds: ", second_waits, " coding_seconds: ", coding, " }")));
}

TEST(Bottleneck, NamesWhatTakesTheTime) {
  EXPECT_THAT(Of(80, 78, 2), HasSubstr("wait 79% of the time, while each sends 100.0 Mbit/s"));
  EXPECT_THAT(Of(60, 3, 2), HasSubstr("is worker b: others wait for it up to 60%"));
  EXPECT_THAT(Of(2, 2, 30), HasSubstr("encoding and merging, at 30%"));
  EXPECT_THAT(Of(1, 1, 3), HasSubstr("workers compute 96% of the time."));
  EXPECT_THAT(Of(1, 1, 3, 4), HasSubstr("b has 40% of a's speed"));
  EXPECT_EQ(Bottleneck(Job(), Parse<JobStatus>("waiting_for: 'a shard'")),
            "It is waiting for a shard.");
}

TEST(Bottleneck, BlamesNoLinkForAnOutageAndAdvisesOnlyWhatTheJobAllows) {
  const auto waiting = [](const std::string& more) {
    return Parse<JobStatus>(
        "rounds: 9 train_seconds: 10 wait_fraction: 0.5 workers { train_seconds: 10 "
        "wait_seconds: 5 " +
        more + " }");
  };
  EXPECT_THAT(Bottleneck(Job(), waiting("stall_seconds: 4")), HasSubstr("stood still 40%"));
  EXPECT_THAT(Bottleneck(Job(), waiting("stall_seconds: 1")), HasSubstr("the network"));
  EXPECT_THAT(Bottleneck(Parse<Job>("sync { bsp {} } plan { sharded: true }"), waiting("")),
              HasSubstr("a larger batch_size"));
}

}  // namespace
}  // namespace tandem
