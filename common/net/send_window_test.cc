#include "common/net/send_window.h"

#include <string>

#include "tests/support/expect.h"

namespace tandem {
namespace {

TEST(SendWindow, ItGrowsWithTheDelayAndReopensAsTheServerReads) {
  WorkerFrame frame;
  frame.mutable_push()->set_payload(std::string(1 << 20, 'x'));
  for (const auto& [round_trip, megabytes] : {std::pair{0.001, 4}, {0.1, 24}, {5.0, 32}}) {
    SendWindow window(round_trip);
    int sent = 1;
    while (window.Add(frame)) ++sent;
    EXPECT_EQ(sent, megabytes);
    window.OnRead(ReadCounter().Count(frame).value_or(OwnerFrame()).bytes_read());
    EXPECT_TRUE(window.AwaitRoom());
    EXPECT_FALSE(window.Add(frame));
    window.Close();
    EXPECT_FALSE(window.AwaitRoom());
  }
}

}  // namespace
}  // namespace tandem
