// Holds PanelProducts to the ops' definitions on every architecture, though only aarch64 uses it.

#include "kernels/cpu/panel_products.h"

#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace tandem::cpu {
namespace {

using ops::DType;

class PanelProductsTest : public testing::TestWithParam<DType> {
 protected:
  // Small whole numbers, so that sums are exact in any order.
  ops::Tensor Draw(int64_t n, DType type = GetParam()) {
    const ops::Tensor tensor(memory_.emplace_back(n).data(), type);
    for (int64_t i = 0; i < n; ++i) tensor.Set(i, static_cast<float>(UpTo(7) - 4));
    return tensor;
  }
  float* DrawFloats(int64_t n) { return Draw(n, DType::kFp32).As<float>(); }
  int UpTo(int most) { return 1 + static_cast<int>(random_() % most); }

  // `output` is the op's, and starts with the same values both times.
  template <typename Op>
  void ExpectTheDefinition(const Op& op, ops::Tensor output) {
    const auto read = [&] {
      std::vector<float> values;
      for (int64_t i = 0; i < Items(op); ++i) values.push_back(output[i]);
      return values;
    };
    const std::vector<float> before = read();
    for (int64_t i = 0; i < Items(op); ++i) Apply(op, i);
    const std::vector<float> expected = read();
    for (int64_t i = 0; i < Items(op); ++i) output.Set(i, before[i]);
    EXPECT_EQ(products_.Run(op), absl::OkStatus());
    EXPECT_EQ(read(), expected);
  }

 private:
  std::mt19937 random_{1};
  std::vector<std::vector<float>> memory_;
  PanelProducts products_{3};
};

TEST_P(PanelProductsTest, MultipliesAnyShape) {
  for (int trial = 0; trial < 64; ++trial) {
    SCOPED_TRACE(trial);
    const int m = UpTo(trial % 3 == 0 ? 100 : 14);
    const int n = UpTo(trial % 3 == 1 ? 420 : 40);
    const int k = UpTo(trial % 3 == 2 ? 1700 : 30);
    const ops::Tensor c = Draw(m * n, (trial & 32) != 0 ? DType::kFp32 : GetParam());
    ops::Gemm op{m, n, k, Draw(m * k), (trial & 1) != 0, Draw(k * n), (trial & 2) != 0, c};
    if ((trial & 4) != 0) op.bias = Draw(n, c.type);
    if ((trial & 8) != 0) {
      op.addend = c;
    } else if ((trial & 16) != 0) {
      op.activation = ops::Activation::kRelu;
    }
    ExpectTheDefinition(op, c);
  }
}

TEST_P(PanelProductsTest, ConvolvesInOneBlockOfImagesOrSeveral) {
  for (const ops::Convolution shape : {ops::Convolution{{2, 9, 8, 3, 7, 2, 3}, 8},
                                       {{3, 6, 7, 5, 1, 2, 0}, 19},
                                       {{7, 18, 17, 2, 3, 1, 1}, 3},
                                       {{2, 35, 36, 1, 2, 1, 0}, 2}}) {
    SCOPED_TRACE(shape.window.height);
    const ops::Tensor x = Draw(shape.window.InPixels() * shape.window.channels);
    const ops::Tensor y = Draw(shape.window.OutPixels() * shape.out);
    float* weight = DrawFloats(shape.Weights());
    float* dweight = DrawFloats(shape.Weights());
    const ops::Tensor dx = Draw(shape.window.InPixels() * shape.window.channels);
    ExpectTheDefinition(ops::ConvolveBackwardInput{shape, y, weight, dx}, dx);
    ExpectTheDefinition(ops::ConvolveBackwardWeight{shape, x, y, dweight}, dweight);
    ExpectTheDefinition(ops::Convolve{shape, x, weight, y}, y);
    ExpectTheDefinition(ops::Convolve{shape, x, weight, y, DrawFloats(shape.out), true}, y);
  }
}

INSTANTIATE_TEST_SUITE_P(EachType, PanelProductsTest, testing::Values(DType::kFp32, DType::kBf16));

}  // namespace
}  // namespace tandem::cpu
