#include <random>

#include "tests/support/read_data.h"

namespace tandem {
namespace {

using namespace std::string_literals;
using Ids = std::vector<int64_t>;

// As in a language, low ids are the common ones.
Ids Draw(int vocabulary, int count = 1000) {
  std::mt19937 random(1);
  Ids ids;
  for (int i = 0; i < count; ++i)
    ids.push_back(static_cast<int64_t>(random() % (1 + random() % vocabulary)));
  return ids;
}

std::string Bare(const Ids& ids, int bits) {
  std::string bytes;
  for (const int64_t id : ids) {
    for (int shift = 0; shift < bits; shift += 8) bytes += static_cast<char>(id >> shift);
  }
  return bytes;
}

std::string Npy(const std::string& type, const std::string& shape, const std::string& values) {
  const std::string header =
      absl::StrCat("{'descr': '", type, "', 'fortran_order': False, 'shape': (", shape, "), }\n");
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + values;
}

absl::StatusOr<Ids> Read(const std::string& contents, const std::string& data = "",
                         const std::string& name = "t.bin") {
  WriteTestFile(name, contents);
  ASSIGN_OR_RETURN(const Source source, ReadSource(Parse<Job>("model { gpt {} } data { train: '" +
                                                              name + "' " + data + " }"),
                                                   {TestDir()}));
  std::vector<uint16_t> ids(source.train->tokens());
  RETURN_IF_ERROR(source.train->ReadTokens(0, absl::MakeSpan(ids)));
  return Ids(ids.begin(), ids.end());
}

TEST(TokenIds, SixteenBitsNeedNoSettingWhereNoOtherWidthFits) {
  for (const int vocabulary : {65, 256, 50257}) {
    const Ids ids = Draw(vocabulary);
    EXPECT_EQ(Read(Bare(ids, 16)).value(), ids) << vocabulary;
  }
}

TEST(TokenIds, AStatedWidthIsRead) {
  const Ids ids = Draw(50257, 70001);
  EXPECT_TRUE(Read(Bare(ids, 32), "token_bits: 32").value() == ids);
  EXPECT_TRUE(Read(Bare(ids, 32), "token_bits: 32", "t.tokens").value() == ids);
  EXPECT_EQ(Read(Bare(Draw(4), 16), "token_bits: 16").value(), Draw(4));
  EXPECT_ERROR(Read(Bare(ids, 32), "token_bits: 24"), "must be 16 or 32");
}

TEST(TokenIds, AWidthInDoubtIsRefused) {
  Ids padded = Draw(50257);
  std::fill(padded.begin() + 500, padded.end(), -100);
  for (const std::string& file :
       {Bare(Draw(50257), 32), Bare(Draw(200000), 32), Bare(padded, 32), Bare(Draw(50257), 64),
        Bare(Draw(50257), 32) + "\1\0"s, Bare(Draw(4), 16), Bare({7, 9}, 32)}) {
    EXPECT_ERROR(Read(file), "add --set data.token_bits=32 or --set data.token_bits=16");
  }
  EXPECT_ERROR(Read(Bare(Draw(256, 4000), 8)), "they may be single bytes");
}

TEST(TokenIds, AWrongStatedWidthIsRefused) {
  EXPECT_ERROR(Read(Bare(Draw(50257), 32), "token_bits: 16"), "the file's ids are wider");
  EXPECT_ERROR(Read(Bare(Draw(200000), 32), "token_bits: 16"), "the file's ids are wider");
  EXPECT_ERROR(Read(Bare(Draw(50257), 64), "token_bits: 32"), "the file's ids are wider");
  EXPECT_ERROR(Read(Bare(Draw(50257), 16), "token_bits: 32"), "check data.token_bits");
}

TEST(TokenIds, AnIdBeyondTheModelIsNamed) {
  EXPECT_ERROR(Read(Bare({5, 65536}, 32), "token_bits: 32"),
               "t.bin: at byte 4, the id 65536 is outside 0 to 65535");
  EXPECT_ERROR(Read(Npy("<i8", "2,", Bare({5, -100}, 64))), "row 2: the id -100 is outside");
  WriteTestFile("t.bin", Bare({1, 2, 3, 300, 5, 6}, 32));
  EXPECT_ERROR(Load("train: 't.bin' test: 't.bin' token_bits: 32",
                    "model { gpt { context: 2 vocabulary: 300 } }"),
               "the id 300 is beyond the model's vocabulary of 300");
}

TEST(TokenIds, ANumPyArrayGivesItsOwnWidth) {
  const Ids ids = Draw(200);
  for (const int bytes : {1, 2, 4, 8}) {
    const std::string file = Npy(absl::StrCat("<u", bytes), "1000,", Bare(ids, 8 * bytes));
    EXPECT_EQ(Read(file, "", "t.npy").value(), ids) << bytes;
    EXPECT_EQ(Read(file, "format: TOKENS token_bits: 16").value(), ids) << bytes;
  }
  EXPECT_EQ(Read(Npy("<i4", "10, 100", Bare(ids, 32))).value(), ids);
  EXPECT_ERROR(Read(Npy("<f4", "1000,", Bare(ids, 32))), "must hold token ids as integers");
}

TEST(TokenIds, AGlobDoesNotReadTextAsIds) {
  WriteTestFile("set/a.bin", Bare(Draw(300), 16));
  WriteTestFile("set/b.txt", "300 ids\n");
  EXPECT_ERROR(Load("train: 'set/*'", "model { gpt { context: 2 } }"), "b.txt is TEXT and");
}

}  // namespace
}  // namespace tandem
