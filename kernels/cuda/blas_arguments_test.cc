#include "kernels/cuda/blas_arguments.h"

#include <numeric>
#include <vector>

#include "gtest/gtest.h"

namespace tandem::cuda {
namespace {

// SGEMM as the BLAS standard defines it, with its rules for leading dimensions.
void ColumnMajorGemm(const BlasArguments& x) {
  ASSERT_GE(x.a.leading, x.a.transpose ? x.k : x.m);
  ASSERT_GE(x.b.leading, x.b.transpose ? x.n : x.k);
  ASSERT_GE(x.c_leading, x.m);
  const auto at = [](const BlasArguments::Input& in, int batch, int row, int column) {
    return in.data[batch * in.stride +
                   (in.transpose ? column + row * in.leading : row + column * in.leading)];
  };
  for (int batch = 0; batch < x.count; ++batch) {
    for (int i = 0; i < x.m * x.n; ++i) {
      float sum = 0;
      for (int l = 0; l < x.k; ++l) sum += at(x.a, batch, i % x.m, l) * at(x.b, batch, l, i / x.m);
      x.c[batch * x.c_stride + i % x.m + i / x.m * x.c_leading] = sum;
    }
  }
}

TEST(BlasArguments, GiveEachProductOfAStridedBatch) {
  std::vector<float> in(200);
  std::iota(in.begin(), in.end(), -90);
  std::vector<float> expected(100);
  std::vector<float> actual(100);
  ops::BatchedGemm op{2,
                      3,
                      4,
                      2,
                      5,
                      {in.data(), 70, 4, 13, true},
                      {&in[9], 60, 5, 17, true},
                      {expected.data(), 40, 2, 7}};
  for (int64_t i = 0; i < Items(op); ++i) Apply(op, i);
  op.c.data = actual.data();
  for (int outer = 0; outer < op.outer; ++outer) ColumnMajorGemm(ToBlas(op, outer));
  EXPECT_EQ(actual, expected);
}

TEST(BlasArguments, GiveTheRowMajorProductForEveryTransposition) {
  std::vector<float> a(15);
  std::vector<float> b(20);
  std::iota(a.begin(), a.end(), 1);
  std::iota(b.begin(), b.end(), -7);
  for (const bool transpose_a : {false, true}) {
    for (const bool transpose_b : {false, true}) {
      std::vector<float> expected(12);
      std::vector<float> actual(12);
      ops::Gemm op{3, 4, 5, a.data(), transpose_a, b.data(), transpose_b, expected.data()};
      for (int64_t i = 0; i < Items(op); ++i) Apply(op, i);
      op.c = actual.data();
      ColumnMajorGemm(ToBlas(op));
      EXPECT_EQ(actual, expected);
    }
  }
}

}  // namespace
}  // namespace tandem::cuda
