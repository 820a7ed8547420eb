#include "worker/learner/feed.h"

#include <set>

#include "kernels/cpu/cpu_device.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

// Example i has the one feature i. Example 1000 cannot be read.
class Numbers final : public Dataset {
 public:
  explicit Numbers(int64_t size) : size_(size) {}
  int64_t size() const override { return size_; }
  int64_t most_entries() const override { return 1; }
  absl::Status Read(int64_t index, std::optional<uint64_t> /*noise*/,
                    Example& example) const override {
    example.values = {static_cast<float>(index)};
    return index == 1000 ? absl::DataLossError("unreadable") : absl::OkStatus();
  }

 private:
  int64_t size_;
};

absl::StatusOr<std::vector<float>> Take(int64_t size, const Sequence& sequence, int batches) {
  const auto device = NewCpuDevice(1);
  Arena arena(device.get());
  Feed feed(std::make_shared<Numbers>(size), {.features = 1}, sequence, arena);
  std::vector<float> seen;
  for (int i = 0; i < batches; ++i) {
    ASSIGN_OR_RETURN(const Batch batch, feed.Next());
    seen.insert(seen.end(), batch.input.values, batch.input.values + batch.input.rows);
  }
  return seen;
}

TEST(Feed, WithNoSeedItRepeatsItsRangeInOrder) {
  EXPECT_THAT(Take(9, {2, 3, 6}, 3).value(), testing::ElementsAre(3, 4, 5, 3, 4));
}

TEST(Feed, WorkersShareAnEpochWithoutOverlap) {
  std::set<float> all;
  for (const int64_t rank : {0, 1, 2}) {
    const std::vector<float> own =
        Take(60, {.rows = 2, .first = 4 * rank, .seed = 7, .run = 2, .gap = 8}, 10).value();
    EXPECT_FALSE(std::ranges::is_sorted(own));
    all.insert(own.begin(), own.end());
  }
  EXPECT_EQ(all.size(), 60);
}

TEST(Feed, AnErrorComesWithTheBatchThatHasIt) {
  EXPECT_OK(Take(2000, {2, 998, 2000}, 1));
  EXPECT_ERROR(Take(2000, {2, 998, 2000}, 2), "unreadable");
}

}  // namespace
}  // namespace tandem
