#include "kernels/cuda/blas_arguments.h"

#include <array>
#include <numeric>
#include <vector>

#include "gtest/gtest.h"

namespace tandem::cuda {
namespace {

// SGEMM as the BLAS standard defines it, with its rules for leading dimensions.
void ColumnMajorGemm(const BlasArguments& x) {
  for (const Stored& stored : {StoredA(x), StoredB(x), StoredC(x)})
    ASSERT_GE(stored.leading, stored.rows);
  const auto at = [](const BlasArguments::Input& in, int batch, int row, int column) {
    return static_cast<const float*>(
        in.data)[batch * in.stride +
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
  std::vector<float> in(300);
  std::iota(in.begin(), in.end(), -90);
  for (const auto& [outer, inner] : {std::pair{2, 3}, {3, 2}}) {
    std::vector<float> expected(150);
    std::vector<float> actual(150);
    ops::BatchedGemm op{outer,
                        inner,
                        4,
                        2,
                        5,
                        {in.data(), 70, 4, 13, true},
                        {&in[9], 60, 5, 17, true},
                        {expected.data(), 40, 2, 7}};
    for (int64_t i = 0; i < Items(op); ++i) Apply(op, i);
    op.c.data = actual.data();
    EXPECT_EQ(Calls(op), 2);
    for (int call = 0; call < Calls(op); ++call) ColumnMajorGemm(ToBlas(op, call));
    EXPECT_EQ(actual, expected);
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
      const BlasArguments x = ToBlas(op);
      ColumnMajorGemm(x);
      // Dense matrices have no gap between their stored columns.
      for (const auto& [stored, size] :
           {std::pair{StoredA(x), b.size()}, {StoredB(x), a.size()}, {StoredC(x), actual.size()}}) {
        EXPECT_EQ(stored.rows, stored.leading);
        EXPECT_EQ(stored.rows * stored.columns, size);
      }
      EXPECT_EQ(StoredC(x).rows, op.n) << "the bias runs along these";
      EXPECT_EQ(actual, expected);
    }
  }
}

TEST(BlasArguments, FuseOnlyWhatIsAligned) {
  alignas(16) std::array<float, 80> memory{};
  float* at = memory.data();
  const auto fuses = [](const ops::Gemm& op) { return CanFuse(ToBlas(op), op.bias); };
  EXPECT_TRUE(fuses({2, 8, 8, at, false, at + 4, true, at, at + 8}));
  EXPECT_FALSE(fuses({2, 8, 8, at, false, at + 1, true, at, at}));
  EXPECT_FALSE(fuses({2, 8, 8, at, false, at, true, at, at + 2}));
  EXPECT_FALSE(fuses({2, 10, 8, at, false, at, true, at, at}));
}

}  // namespace
}  // namespace tandem::cuda
