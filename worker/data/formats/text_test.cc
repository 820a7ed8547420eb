#include "tests/support/read_data.h"

namespace tandem {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

absl::StatusOr<JobData> Tokens(const std::string& name, const std::string& contents,
                               const std::string& data = "") {
  WriteTestFile(name, contents);
  return Load("holdout: 0.5 train: '" + name + "' " + data, "model { gpt { context: 2 } }");
}

// The first example's tokens, and its last label.
std::vector<int32_t> First(const Dataset& dataset, std::optional<uint64_t> noise = std::nullopt) {
  Example example;
  EXPECT_OK(dataset.Read(0, noise, example));
  example.indices.push_back(example.labels.back());
  return example.indices;
}

TEST(Text, CharactersAreNumberedInOrderAndTheEndIsHeldOut) {
  const JobData data = Tokens("t",
                              "\xEF\xBB\xBF"
                              "bé€a\r\nab")
                           .value();
  EXPECT_THAT(data.schema.alphabet(), ElementsAre('\n', 'a', 'b', U'é', U'€'));
  EXPECT_THAT(First(*data.train), ElementsAre(2, 3, 4));
  EXPECT_THAT(First(*data.train, 1), ElementsAre(3, 4, 1));
  EXPECT_THAT(First(*data.test), ElementsAre(0, 1, 2));
}

TEST(Text, BytesAndIdsAreTheirOwnTokens) {
  EXPECT_THAT(First(*Tokens("t", "aéabc", "tokens: BYTES").value().train),
              ElementsAre('a', 0xc3, 0xa9));
  const JobData ids = Tokens("t.bin", "\1\0\0\1\2\0\3\0\4\0\5\0"s).value();
  EXPECT_THAT(First(*ids.train), ElementsAre(1, 256, 2));
  EXPECT_EQ(ids.shape.classes, 257);
}

TEST(Text, ABadFileIsNamedWithItsCause) {
  EXPECT_ERROR(Tokens("t", "one\ntw\xff"), "t:2: this line is not utf-8");
  EXPECT_ERROR(Tokens("t", "ab"), "too few for a context of 2");
  EXPECT_ERROR(Tokens("t.bin", "abc"), "t.bin ends at byte 3");
}

}  // namespace
}  // namespace tandem
