#include "worker/data/packed_examples.h"

#include <algorithm>
#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/ops/loss.h"
#include "tests/support/expect.h"
#include "worker/data/formats/documents.h"

namespace tandem {
namespace {

// Every id is used once, and the multiples of 3 are targets.
TEST(PackedExamples, EachTargetComesOnceAfterAllOfItsOwnPiece) {
  constexpr int kContext = 32;
  const auto scan = std::make_shared<Scan>(1 << 20, nullptr);
  std::mt19937 random(1);
  std::vector<int> place_of_id;
  std::vector<int32_t> expected;
  for (int piece = 0; piece < 300; ++piece) {
    std::vector<uint32_t> ids(2 + random() % kContext);
    for (int place = 0; place < std::ssize(ids); ++place) {
      const auto id = static_cast<int32_t>(place_of_id.size());
      place_of_id.push_back(place);
      ids[place] = id | (id % 3 == 0 ? kTargetBit : 0);
      if (id % 3 == 0 && place > 0) expected.push_back(id);
    }
    ASSERT_OK(scan->AddRow(0, absl::MakeConstSpan(ids)));
  }

  const auto examples = PackedExamples(scan, kContext).value();
  std::vector<int32_t> labels;
  Example example;
  for (int64_t index = 0; index < examples->size(); ++index) {
    ASSERT_OK(examples->Read(index, std::nullopt, example));
    ASSERT_EQ(example.labels.size(), kContext);
    for (int at = 0; at < kContext; ++at) {
      const int32_t label = example.labels[at];
      if (label == ops::kNoLabel) continue;
      labels.push_back(label);
      ASSERT_EQ(example.positions[at], place_of_id[label] - 1);
      for (int back = 0; back <= example.positions[at]; ++back)
        EXPECT_EQ(example.indices[at - back], label - 1 - back);
    }
  }
  std::ranges::sort(labels);
  EXPECT_EQ(labels, expected);
  EXPECT_DOUBLE_EQ(*examples->mean_labels() * static_cast<double>(examples->size()),
                   static_cast<double>(expected.size()));
  // Under a tenth is padding.
  EXPECT_LT(examples->size() * kContext * 9, (std::ssize(place_of_id) - 300) * 10);
}

}  // namespace
}  // namespace tandem
