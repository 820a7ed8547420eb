// Moves the singular values of a matrix towards 1 by five Newton-Schulz iterations, as Muon does.
// Those above about a five-hundredth of the matrix's norm end between 0.68 and 1.21.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "kernels/arena.h"
#include "kernels/ops/tensor.h"

namespace tandem {

struct MatrixShape {
  int rows;
  int columns;

  int64_t size() const { return int64_t{rows} * columns; }
};

class Orthogonalizer {
 public:
  // Takes room for the largest of `shapes` from `arena`, whose status the caller checks. With a
  // `library_type`, products run on the device's library in that type. Without one they are in
  // fp32, and every device gets the same bits.
  Orthogonalizer(absl::Span<const MatrixShape> shapes, std::optional<ops::DType> library_type,
                 Arena& arena);

  // Where the caller puts a matrix, on the device.
  float* input() const { return input_; }
  // Queues the work, which overwrites the input. The result is valid until the input is written.
  ops::ConstTensor Run(MatrixShape shape);

 private:
  // out = left * right, for two squares that commute.
  void MultiplySquares(int size, ops::Tensor left, ops::Tensor right, ops::Tensor out);
  // out = x after that many iterations.
  void Iterate(MatrixShape shape, int iterations, ops::Tensor x, ops::Tensor out);

  Device* device_;
  bool ordered_;
  float* input_;
  float* norm_lanes_;
  float* inverse_norm_;
  // Two matrices, of which the second shares the input's memory, and squares of the shorter side.
  std::array<ops::Tensor, 2> matrices_;
  std::array<ops::Tensor, 4> squares_;
};

}  // namespace tandem
