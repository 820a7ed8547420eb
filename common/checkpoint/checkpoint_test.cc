#include "common/checkpoint/checkpoint.h"

#include <cmath>
#include <numeric>

#include "tests/support/expect.h"

namespace tandem {
namespace {

class CheckpointTest : public testing::Test {
 protected:
  // The array "model" counts from 0 to 9, in three parts.
  CheckpointTest() {
    CheckpointShare share;
    for (const auto& [offset, size] : {std::pair{4, 4}, {0, 4}, {8, 2}}) {
      float* values = share.Add("model", std::nullopt, offset, size);
      std::iota(values, values + size, offset);
    }
    *share.Add("model", 0, 0, 1) = 77;
    for (int i = 0; i < 4; ++i) files_[FileOf(share.manifest.parts(i))] = share.Seal(i).value();
    files_[kManifestFile] = EncodeManifest(share.manifest);
  }

  absl::StatusOr<CheckpointReader> Open() {
    return CheckpointReader::Open([this](const std::string& file) { return files_.at(file); });
  }
  absl::Status Verify() {
    ASSIGN_OR_RETURN(const CheckpointReader reader, Open());
    return reader.Verify();
  }

  std::map<std::string, std::string> files_;
};

TEST_F(CheckpointTest, AnyRangeIsReadHoweverTheArrayWasCut) {
  for (int first = 0; first < 10; ++first) {
    for (int end = first + 1; end <= 10; ++end) {
      std::vector<float> got(end - first);
      std::vector<float> expected(end - first);
      std::iota(expected.begin(), expected.end(), first);
      ASSERT_OK(Open()->Read("model", std::nullopt, first, absl::MakeSpan(got)));
      EXPECT_EQ(got, expected);
    }
  }
  std::vector<float> own = {5, 5};
  ASSERT_OK(Open()->Read("model", 0, 0, absl::MakeSpan(own)));
  EXPECT_THAT(own, testing::ElementsAre(77, 5));
}

TEST_F(CheckpointTest, EveryFlippedBitAndEveryTruncationIsFound) {
  ASSERT_OK(Verify());
  for (auto& [name, bytes] : files_) {
    const std::string whole = bytes;
    for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
      bytes = whole;
      bytes[bit / 8] = static_cast<char>(whole[bit / 8] ^ (1 << bit % 8));
      EXPECT_TRUE(absl::IsDataLoss(Verify())) << name << bit;
      bytes = whole.substr(0, bit / 8);
      EXPECT_TRUE(absl::IsDataLoss(Verify())) << name << bit;
    }
    bytes = whole;
  }
}

TEST(Checkpoint, ANanIsNeverSaved) {
  CheckpointShare share;
  *share.Add("weights", 1, 0, 1) = NAN;
  EXPECT_ERROR(share.Seal(0), "weights-of-1-at-0.f32 would hold a NaN");
}

TEST(Checkpoint, AnotherModelIsNamed) {
  const auto same = [](const char* saved, const char* wanted) {
    return CheckSameModel(Parse<ModelConfig>(saved), Parse<ModelConfig>(wanted));
  };
  EXPECT_OK(same("gpt {}", "gpt { heads: 12 dropout: 0.1 }"));
  EXPECT_ERROR(same("gpt {}", "gpt { heads: 6 }"), "where the job has gpt { heads: 6 }");
  EXPECT_ERROR(same("mlp {}", "linear {}"), "another model: mlp { }");
  EXPECT_ERROR(CheckSameLayout(Parse<Layout>("tensors { name: 'w' shape: [2, 3] }"),
                               Parse<Layout>("tensors { name: 'w' shape: [3, 2] }")),
               "it has w [2, 3] where the job has w [3, 2]");
}

}  // namespace
}  // namespace tandem
