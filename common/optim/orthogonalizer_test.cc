#include "common/optim/orthogonalizer.h"

#include <cmath>
#include <numbers>

#include "kernels/cpu/cpu_device.h"
#include "kernels/ops/ops.h"
#include "kernels/reference/strict_device.h"
#include "kernels/transfer.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

using Floats = std::vector<float>;
using testing::FloatNear;
using testing::Pointwise;

Floats Orthogonalize(Device& device, const Floats& values, MatrixShape shape,
                     std::optional<ops::DType> library_type = std::nullopt) {
  Arena arena(&device);
  Orthogonalizer orthogonalizer({shape}, library_type, arena);
  float* out = arena.New<float>(shape.size());
  EXPECT_OK(CopyToDevice(device, orthogonalizer.input(), values.data(), 4 * values.size()));
  device.Run(ops::Cast{orthogonalizer.Run(shape), out, shape.size()});
  Floats result(values.size());
  EXPECT_OK(CopyToHost(device, result.data(), out, 4 * result.size()));
  return result;
}

// A matrix with those singular values, whose singular vectors are cosines.
Floats WithSingularValues(MatrixShape shape, const std::vector<double>& singular) {
  const auto cosine = [](size_t k, int i, int n) {
    return std::sqrt((k == 0 ? 1.0 : 2.0) / n) *
           std::cos(std::numbers::pi * (i + 0.5) * static_cast<double>(k) / n);
  };
  Floats values;
  for (int row = 0; row < shape.rows; ++row) {
    for (int column = 0; column < shape.columns; ++column) {
      double sum = 0;
      for (size_t k = 0; k < singular.size(); ++k)
        sum += singular[k] * cosine(k, row, shape.rows) * cosine(k, column, shape.columns);
      values.push_back(static_cast<float>(sum));
    }
  }
  return values;
}

// The iteration acts on each singular value by itself.
std::vector<double> Iterated(std::vector<double> singular) {
  double norm = 0;
  for (const double value : singular) norm = std::hypot(norm, value);
  for (double& s : singular) {
    s /= norm;
    for (int i = 0; i < 5; ++i) s = 3.4445 * s - 4.775 * std::pow(s, 3) + 2.0315 * std::pow(s, 5);
  }
  return singular;
}

TEST(Orthogonalizer, MapsEachSingularValueAsTheScalarIterationDoes) {
  const auto device = NewCpuDevice(2);
  const std::vector<double> spread = {900, 400, 50, 20, 3, 0.1, 1e-6};
  for (const auto& [shape, singular] :
       std::vector<std::pair<MatrixShape, std::vector<double>>>{{{37, 150}, spread},
                                                                {{150, 37}, spread},
                                                                {{40, 40}, spread},
                                                                {{40, 90}, {1e-4}},
                                                                {{1, 30}, {1e12}},
                                                                {{30, 1}, {2}},
                                                                {{1, 1}, {5}}}) {
    const Floats values = WithSingularValues(shape, singular);
    const Floats expected = WithSingularValues(shape, Iterated(singular));
    SCOPED_TRACE(absl::StrCat(shape.rows, " by ", shape.columns));
    EXPECT_THAT(Orthogonalize(*device, values, shape), Pointwise(FloatNear(1e-3), expected));
    EXPECT_THAT(Orthogonalize(*device, values, shape, ops::DType::kFp32),
                Pointwise(FloatNear(1e-4), expected));
  }
}

TEST(Orthogonalizer, GivesTheSameBitsOnUnlikeDevices) {
  const MatrixShape shape{45, 140};
  Floats values(shape.size());
  for (uint32_t i = 0; i < values.size(); ++i) values[i] = ops::Uniform(1, i) - 0.5F;
  const Floats expected = Orthogonalize(*NewStrictDevice(), values, shape);
  for (const int threads : {1, 3})
    EXPECT_EQ(Orthogonalize(*NewCpuDevice(threads), values, shape), expected);
}

TEST(Orthogonalizer, StaysBoundedOnDegenerateMatrices) {
  const auto device = NewStrictDevice();
  const MatrixShape shape{24, 70};
  const auto ranging = [&](int lowest, int highest) {
    Floats values(shape.size());
    for (uint32_t i = 0; i < values.size(); ++i) {
      values[i] = std::ldexp(
          ops::Uniform(1, i) - 0.5F,
          lowest + static_cast<int>(ops::Uniform(2, i) * static_cast<float>(highest - lowest)));
    }
    return values;
  };
  const Floats zeros(shape.size());
  for (const auto type : {std::optional<ops::DType>(), std::optional(ops::DType::kBf16)}) {
    device->SetPrecision(type.has_value() ? Precision::kBf16 : Precision::kFp32);
    EXPECT_EQ(Orthogonalize(*device, zeros, shape, type), zeros);
    for (const Floats& values :
         {Floats(shape.size(), 3), ranging(-140, 50), ranging(-140, 99), ranging(-149, -120)}) {
      EXPECT_THAT(Orthogonalize(*device, values, shape, type), testing::Each(FloatNear(0, 1.25)));
    }
  }
}

}  // namespace
}  // namespace tandem
