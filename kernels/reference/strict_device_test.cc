#include "kernels/reference/strict_device.h"

#include "gtest/gtest.h"
#include "kernels/ops/ops.h"
#include "kernels/transfer.h"

namespace tandem {
namespace {

class StrictDeviceTest : public testing::Test {
 protected:
  std::unique_ptr<Device> device_ = NewStrictDevice();
  Arena arena_{device_.get()};
  Mirror<float> value_{arena_, 1};
};

TEST_F(StrictDeviceTest, TheHostCannotTouchItsMemory) {
  EXPECT_DEATH(*static_cast<volatile float*>(value_.device()) = 1, "");
}

TEST_F(StrictDeviceTest, NothingRunsBeforeAWait) {
  device_->Run(ops::Fill{value_.device(), 1, 5});
  value_.Download();
  EXPECT_EQ(*value_.host(), 0);
  ASSERT_TRUE(value_.Wait().ok());
  EXPECT_EQ(*value_.host(), 5);
}

TEST_F(StrictDeviceTest, ACopyWithNoEventOvertakesTheOps) {
  device_->Run(ops::Fill{value_.device(), 1, 5});
  device_->Copy(Stream::kCopy, value_.host(), value_.device(), sizeof(float));
  const auto copied = device_->NewEvent();
  copied->Record(Stream::kCopy);
  ASSERT_TRUE(copied->Wait().ok());
  EXPECT_EQ(*value_.host(), 0);
}

TEST_F(StrictDeviceTest, RefusesACopyFromUnpinnedMemory) {
  const float unpinned = 1;
  device_->Copy(Stream::kCopy, value_.device(), &unpinned, sizeof(float));
  EXPECT_FALSE(device_->Synchronize().ok());
}

}  // namespace
}  // namespace tandem
