#include "kernels/cuda/blas_arguments.h"

#include <numeric>
#include <vector>

#include "gtest/gtest.h"

namespace tandem::cuda {
namespace {

// SGEMM as the BLAS standard defines it, with its rules for leading dimensions.
void ColumnMajorGemm(const BlasArguments& x) {
  ASSERT_GE(x.lda, x.transpose_a ? x.k : x.m);
  ASSERT_GE(x.ldb, x.transpose_b ? x.n : x.k);
  ASSERT_GE(x.ldc, x.m);
  for (int i = 0; i < x.m; ++i) {
    for (int j = 0; j < x.n; ++j) {
      float sum = 0;
      for (int l = 0; l < x.k; ++l) {
        sum += x.a[x.transpose_a ? l + i * x.lda : i + l * x.lda] *
               x.b[x.transpose_b ? j + l * x.ldb : l + j * x.ldb];
      }
      x.c[i + j * x.ldc] = sum;
    }
  }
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
