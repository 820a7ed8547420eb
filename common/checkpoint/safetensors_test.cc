#include "common/checkpoint/safetensors.h"

#include "tests/support/expect.h"

namespace tandem {
namespace {

using namespace std::string_literals;

absl::StatusOr<SafetensorsFile> OpenBytes(const std::string& header,
                                          const std::string& values = "") {
  const uint64_t size = header.size();
  return SafetensorsFile::Open(
      WriteTestFile("m", std::string(reinterpret_cast<const char*>(&size), 8) + header + values));
}

absl::StatusOr<std::vector<float>> ReadOne(const std::string& type, int count,
                                           const std::string& values) {
  ASSIGN_OR_RETURN(const SafetensorsFile file,
                   OpenBytes(absl::StrCat(R"({"x":{"dtype":")", type, R"(","shape":[)", count,
                                          R"(],"data_offsets":[0,)", values.size(), "]}}"),
                             values));
  return file.Read("x");
}

TEST(Safetensors, WhatIsWrittenIsReadWithStatisticsLast) {
  const auto layout = Parse<Layout>(
      "tensors { name: 's' shape: 1 statistic: true } tensors { name: 'w' shape: [1, 2] }");
  const ModelCard card =
      CardFor(Parse<Job>("model { linear {} }"), Parse<Schema>("label { mean: 0.1234567890123 }"));
  const float values[] = {1, 2, 3};
  const auto file =
      SafetensorsFile::Open(
          WriteTestFile("m", SafetensorsHeader(layout, card) +
                                 std::string(reinterpret_cast<const char*>(values), 12)))
          .value();
  EXPECT_THAT(file.Read("w").value(), testing::ElementsAre(1, 2));
  EXPECT_THAT(file.Read("s").value(), testing::ElementsAre(3));
  EXPECT_EQ(file.card->SerializeAsString(), card.SerializeAsString());
}

TEST(Safetensors, HalfFloatsAreWidened) {
  EXPECT_THAT(ReadOne("F16", 2, "\x00\x3e\x00\xc0"s).value(), testing::ElementsAre(1.5, -2));
  EXPECT_THAT(ReadOne("BF16", 1, "\xc0\x3f").value(), testing::ElementsAre(1.5));
}

TEST(Safetensors, ABadFileIsNamedWithItsCause) {
  EXPECT_ERROR(SafetensorsFile::Open(TestDir() / "absent"), "absent: No such file");
  EXPECT_ERROR(SafetensorsFile::Open(WriteTestFile("m", "")), "m is not a safetensors file");
  EXPECT_ERROR(SafetensorsFile::Open(WriteTestFile("m", "\xff\xff\xff\xff\xff\xff\xff\x7f{")),
               "not a safetensors");
  EXPECT_ERROR(SafetensorsFile::Open(WriteTestFile("m", "\x09\0\0\0\0\0\0\0{"s)),
               "ends inside its header");
  EXPECT_ERROR(OpenBytes(R"({"x":1})"), "malformed header");
  EXPECT_ERROR(OpenBytes("{\"x\":" + std::string(100000, '[')), "malformed header");
  EXPECT_ERROR(OpenBytes(R"({"x":{"data_offsets":[0,4]}})", "abc"),
               "before the end of the tensor x");
  EXPECT_ERROR(OpenBytes(R"({"__metadata__":{"tandem":"{\"format_version\":2,\"new\":1}"}})"),
               "format version 2");
  EXPECT_ERROR(
      OpenBytes(
          R"({"__metadata__":{"tandem":"{\"format_version\":1,\"schema\":{\"label_position\":5}}"}})"),
      "damaged");
  EXPECT_ERROR(ReadOne("F32", 1 << 30, "abcd"), "has 4 bytes");
  EXPECT_ERROR(ReadOne("I32", 1, "abcd"), "is not F32");
  EXPECT_ERROR(ReadOne("BF16", 1, "\xc0\x7f"), "holds a NaN");
}

}  // namespace
}  // namespace tandem
