#include "kernels/transfer.h"

#include <numeric>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/ops/ops.h"
#include "kernels/reference/strict_device.h"

namespace tandem {
namespace {

TEST(Mirror, AnUploadWaitsForTheReadersOfTheLastOne) {
  const auto device = NewStrictDevice();
  Arena arena(device.get());
  Mirror<float> input(arena, 1);
  Mirror<float> sum(arena, 1);
  for (const float value : {1.0F, 10.0F, 100.0F}) {
    ASSERT_TRUE(input.Wait().ok());
    *input.host() = value;
    input.Upload();
    device->Run(ops::AddScaled{sum.device(), sum.device(), input.device(), 1, 1});
    input.Release();
  }
  sum.Download();
  ASSERT_TRUE(sum.Wait().ok());
  EXPECT_EQ(*sum.host(), 111);
}

TEST(Mirror, IsOneBufferOnTheCpu) {
  const auto device = NewCpuDevice(1);
  Arena arena(device.get());
  const Mirror<float> mirror(arena, 3);
  EXPECT_EQ(mirror.host(), mirror.device());
}

TEST(BlockingCopies, CarryMoreThanOnePiece) {
  const auto device = NewStrictDevice();
  Arena arena(device.get());
  std::vector<int> in(1'300'000);
  std::iota(in.begin(), in.end(), 0);
  std::vector<int> out(in.size());
  int* stored = arena.New<int>(std::ssize(in));
  ASSERT_TRUE(CopyToDevice(*device, stored, in.data(), 4 * in.size()).ok());
  ASSERT_TRUE(CopyToHost(*device, out.data(), stored, 4 * in.size()).ok());
  EXPECT_TRUE(in == out);
}

TEST(Arena, NamesTheSizeThatDidNotFit) {
  const auto device = NewCpuDevice(1);
  Arena arena(device.get());
  EXPECT_EQ(arena.New<float>(1'000'000'000'000'000), nullptr);
  EXPECT_EQ(arena.New<float>(1'000'000'000), nullptr);
  EXPECT_THAT(arena.status().message(), testing::HasSubstr("4000004.00 GB"));
}

}  // namespace
}  // namespace tandem
