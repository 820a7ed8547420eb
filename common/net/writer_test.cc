#include "common/net/writer.h"

#include <vector>

#include "tests/support/expect.h"

namespace tandem {
namespace {

using Writes = std::vector<std::pair<int, bool>>;

TEST(Writer, AFrameIsHeldBackOnlyForOneThatIsAlreadyThere) {
  Queue<int> outbox;
  for (const int frame : {1, 2, 3}) outbox.Push(frame);
  Writes writes;
  WriteAll(outbox, [&](int frame, bool more) {
    writes.emplace_back(frame, more);
    if (frame == 3) outbox.Push(4);
    if (frame == 4) outbox.Close();
    return true;
  });
  EXPECT_EQ(writes, (Writes{{1, true}, {2, true}, {3, false}, {4, false}}));
}

TEST(Writer, EndsAtTheFirstFailure) {
  Queue<int> outbox;
  for (const int frame : {1, 2, 3}) outbox.Push(frame);
  Writes writes;
  WriteAll(outbox, [&](int frame, bool more) {
    writes.emplace_back(frame, more);
    return false;
  });
  EXPECT_EQ(writes, (Writes{{1, true}}));
}

}  // namespace
}  // namespace tandem
