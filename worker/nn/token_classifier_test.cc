#include "worker/nn/token_classifier.h"

#include <cmath>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/cpu/cpu_device.h"

namespace tandem {
namespace {

constexpr int kTokens = 11;
constexpr int kWidth = 6;

struct Result {
  double loss = 0;
  std::vector<float> input_gradient = std::vector<float>(kTokens * kWidth);
  std::vector<float> table_gradient;
};

std::vector<float> Draw(int n, uint32_t seed) {
  std::vector<float> values(n);
  for (int i = 0; i < n; ++i) values[i] = 2 * ops::Uniform(seed, i) - 1;
  return values;
}

// Cross-entropy and its gradients, from the definition.
Result Expected(const std::vector<float>& x, const std::vector<float>& table,
                const std::vector<int32_t>& labels) {
  Result result{.table_gradient = std::vector<float>(table.size())};
  for (int t = 0; t < kTokens; ++t) {
    std::vector<double> weights(table.size() / kWidth);
    double sum = 0;
    for (int v = 0; v < std::ssize(weights); ++v) {
      for (int c = 0; c < kWidth; ++c) weights[v] += x[t * kWidth + c] * table[v * kWidth + c];
      sum += weights[v] = std::exp(weights[v]);
    }
    result.loss -= std::log(weights[labels[t]] / sum);
    for (int v = 0; v < std::ssize(weights); ++v) {
      const auto slope =
          static_cast<float>((weights[v] / sum - (v == labels[t] ? 1 : 0)) / kTokens);
      for (int c = 0; c < kWidth; ++c) {
        result.input_gradient[t * kWidth + c] += slope * table[v * kWidth + c];
        result.table_gradient[v * kWidth + c] += slope * x[t * kWidth + c];
      }
    }
  }
  return result;
}

TEST(TokenClassifier, NeitherBlocksNorPaddingChangeTheResult) {
  for (const auto& [vocabulary, at_once, blocks] :
       {std::tuple{16, 1000, 1}, {16, 64, 3}, {13, 1000, 1}, {13, 64, 3}, {13, 1, kTokens}}) {
    const auto device = NewCpuDevice(1);
    Arena arena(device.get());
    Layout layout;
    TokenClassifier layer(Weight(AddTensor(layout, "table", {vocabulary, kWidth}, {})),
                          {vocabulary, kWidth, /*pad=*/true, at_once}, {{arena, kTokens}, layout});
    const std::vector<float> x = Draw(kTokens * kWidth, 1);
    std::vector<float> table = Draw(vocabulary * kWidth, 2);
    std::vector<int32_t> labels;
    for (int t = 0; t < kTokens; ++t) labels.push_back((vocabulary - 1 + 5 * t) % vocabulary);
    Result actual{.table_gradient = std::vector<float>(table.size(), NAN)};
    std::vector<ops::RowScore> scores(kTokens);
    FlatView view(layout, table.data(), actual.table_gradient.data());
    Pass pass{*device, view, /*training=*/true};
    int calls = 0;
    layer.Forward(
        pass, x.data(), kTokens,
        [&](const Outputs& out) {
          ++calls;
          device->Run(ops::SoftmaxCrossEntropy{
              {out.values, out.rows, kTokens, &scores[out.first]}, &labels[out.first], out.width});
        },
        actual.input_gradient.data());
    for (const ops::RowScore& score : scores) actual.loss += score.loss;

    const Result expected = Expected(x, table, labels);
    EXPECT_EQ(calls, blocks);
    EXPECT_NEAR(actual.loss, expected.loss, 1e-4);
    EXPECT_THAT(actual.input_gradient,
                testing::Pointwise(testing::FloatNear(1e-6), expected.input_gradient));
    EXPECT_THAT(actual.table_gradient,
                testing::Pointwise(testing::FloatNear(1e-6), expected.table_gradient));
  }
}

}  // namespace
}  // namespace tandem
