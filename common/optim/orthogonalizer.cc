#include "common/optim/orthogonalizer.h"

#include <algorithm>
#include <utility>

#include "kernels/ops/ops.h"

namespace tandem {
namespace {

constexpr int kIterations = 5;

ops::Op Product(bool ordered, const ops::Gemm& gemm, bool symmetric) {
  if (!ordered) return gemm;
  return ops::OrderedGemm{gemm.m,           gemm.n,
                          gemm.k,           gemm.a.As<float>(),
                          gemm.transpose_a, gemm.b.As<float>(),
                          gemm.transpose_b, gemm.c.As<float>(),
                          symmetric};
}

}  // namespace

Orthogonalizer::Orthogonalizer(absl::Span<const MatrixShape> shapes,
                               std::optional<ops::DType> library_type, Arena& arena)
    : device_(&arena.device()),
      ordered_(!library_type.has_value()),
      norm_lanes_(arena.New<float>(ops::kNormLanes)),
      inverse_norm_(arena.New<float>(1)) {
  int64_t values = 1;
  int64_t side = 1;
  for (const MatrixShape shape : shapes) {
    values = std::max(values, shape.size());
    side = std::max<int64_t>(side, std::min(shape.rows, shape.columns));
  }
  const ops::DType type = library_type.value_or(ops::DType::kFp32);
  input_ = arena.New<float>(values);
  matrices_ = {arena.NewTensor(type, values), ops::Tensor(input_, type)};
  for (int i = 0; i < (ordered_ ? 4 : 2); ++i) squares_[i] = arena.NewTensor(type, side * side);
}

ops::ConstTensor Orthogonalizer::Run(MatrixShape shape) {
  auto [x, next] = matrices_;
  device_->Run(ops::SumSquares{input_, shape.size(), norm_lanes_});
  device_->Run(ops::InverseNorm{norm_lanes_, inverse_norm_});
  device_->Run(ops::Normalize{input_, inverse_norm_, x, shape.size()});
  // Each iteration on the Gram matrix alone multiplies its rounding errors by up to 12. Only exact
  // fp32 has room for that, and a library may round its inputs to 11 bits.
  const int at_once = ordered_ ? kIterations : 1;
  for (int done = 0; done < kIterations; done += at_once) {
    Iterate(shape, at_once, x, next);
    std::swap(x, next);
  }
  return x;
}

void Orthogonalizer::MultiplySquares(int size, ops::Tensor left, ops::Tensor right,
                                     ops::Tensor out) {
  device_->Run(
      Product(ordered_, {size, size, size, left, false, right, false, out}, /*symmetric=*/true));
}

// An iteration multiplies x by a polynomial p of its Gram matrix g, which makes the next Gram
// matrix p g p. So several take only two products of x's size, and the others are of small squares.
void Orthogonalizer::Iterate(MatrixShape shape, int iterations, ops::Tensor x, ops::Tensor out) {
  const bool tall = shape.rows > shape.columns;
  const int size = std::min(shape.rows, shape.columns);
  const int length = std::max(shape.rows, shape.columns);
  auto [gram, polynomial, product, spare] = squares_;
  device_->Run(
      Product(ordered_, {size, size, length, x, tall, x, !tall, gram}, /*symmetric=*/true));
  for (int i = 0; i < iterations; ++i) {
    MultiplySquares(size, gram, gram, polynomial);
    device_->Run(ops::NewtonSchulzPolynomial{gram, polynomial, size});
    if (i + 1 < iterations) {
      MultiplySquares(size, polynomial, gram, spare);
      MultiplySquares(size, spare, polynomial, gram);
    }
    if (i > 0) MultiplySquares(size, polynomial, product, spare);
    std::swap(product, i > 0 ? spare : polynomial);
  }
  device_->Run(Product(
      ordered_,
      {shape.rows, shape.columns, size, tall ? x : product, false, tall ? product : x, false, out},
      /*symmetric=*/false));
}

}  // namespace tandem
