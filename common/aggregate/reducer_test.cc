#include "common/aggregate/reducer.h"

#include <random>

#include "tests/support/expect.h"

namespace tandem {
namespace {

absl::Cord BytesOf(const std::vector<float>& values) {
  return absl::Cord(
      std::string_view(reinterpret_cast<const char*>(values.data()), 4 * values.size()));
}

TEST(Reducer, AValueThatAllWorkersShareIsItsOwnExactMean) {
  std::mt19937 random(1);
  std::vector<float> values(1000);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  Reducer reducer(1000, 3, 3);
  for (int rank = 0; rank < 3; ++rank) {
    values[0] = static_cast<float>(7 * rank);
    ASSERT_OK(reducer.Add(rank, 1 << rank, Codec::Raw(), BytesOf(values)));
  }
  std::vector<float> mean(1000);
  reducer.AddExactMeanTo(mean.data());
  values[0] = (2 * 7 + 4 * 14) / 7.0F;
  EXPECT_EQ(mean, values);
}

}  // namespace
}  // namespace tandem
