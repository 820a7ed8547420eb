#include "common/base/serial_queues.h"

#include <future>
#include <vector>

#include "gmock/gmock.h"

namespace tandem {
namespace {

TEST(SerialQueues, AKeysTasksKeepTheirOrderAndHoldUpNoOtherKey) {
  std::vector<int> order;
  std::promise<void> other_key_ran;
  {
    SerialQueues queues;
    queues.Push("a", [&] {
      other_key_ran.get_future().wait();
      order.push_back(1);
    });
    queues.Push("a", [&] {
      queues.Push("a", [&] { order.push_back(3); });
      order.push_back(2);
    });
    queues.Push("b", [&] { other_key_ran.set_value(); });
  }
  EXPECT_THAT(order, testing::ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace tandem
