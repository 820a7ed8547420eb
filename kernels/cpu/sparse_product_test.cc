#include "kernels/cpu/sparse_product.h"

#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"

namespace tandem::cpu {
namespace {

// Small whole numbers, so that sums are exact in any order.
std::vector<float> Draw(int64_t n, double density, std::mt19937& random) {
  std::vector<float> values(n);
  for (float& value : values)
    value =
        std::bernoulli_distribution(density)(random) ? static_cast<float>(random() % 8) - 3.5F : 0;
  return values;
}

TEST(SparseProduct, EqualsTheDefinitionOnAnyShapeAndInstructionSet) {
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t target : {HWY_SSE2, HWY_AVX2, HWY_AVX3, HWY_NEON_WITHOUT_AES}) {
    if ((supported & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    std::mt19937 random(1);
    SparseProduct product;
    for (int trial = 0; trial < 96; ++trial) {
      const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
      const int m = up_to(40);
      const int n = 16 * up_to(26);
      const int k = up_to(300);
      const std::vector<float> a = Draw(int64_t{m} * k, (trial % 3) / 2.0, random);
      const std::vector<float> b = Draw(int64_t{k} * n, 1, random);
      const std::vector<float> bias = Draw(n, 1, random);
      std::vector<float> expected(int64_t{m} * n);
      std::vector<float> actual(expected.size(), NAN);
      ops::Gemm op{m,
                   n,
                   k,
                   a.data(),
                   (trial & 1) != 0,
                   b.data(),
                   (trial & 2) != 0,
                   expected.data(),
                   (trial & 4) != 0 ? bias.data() : nullptr,
                   (trial & 8) != 0 ? ops::Activation::kRelu : ops::Activation::kNone};
      for (int64_t i = 0; i < Items(op); ++i) Apply(op, i);
      op.c = actual.data();
      product.Run(op, up_to(3));
      ASSERT_EQ(actual, expected) << hwy::TargetName(target) << ", trial " << trial;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(SparseProduct, SuitsOnlyInputsWithManyZeros) {
  std::mt19937 random(1);
  const auto suits = [&](double density, int n) {
    const std::vector<float> a = Draw(int64_t{128} * 784, density, random);
    return SparseProduct::Suits({128, n, 784, a.data()}, 1);
  };
  EXPECT_TRUE(suits(0.45, 512));
  EXPECT_FALSE(suits(0.8, 512));
  EXPECT_FALSE(suits(0.45, 500));
}

}  // namespace
}  // namespace tandem::cpu
