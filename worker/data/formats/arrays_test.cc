#include "tests/support/read_data.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using namespace std::string_literals;

absl::StatusOr<Matrix> Pair(const std::string& examples, const std::string& labels) {
  WriteTestFile("y", labels);
  return RowsOfFile("x", examples, "train_labels: 'y' test_labels: 'y'");
}

std::string Npy(const std::string& type, const std::string& shape, const std::string& values,
                bool fortran = false) {
  const std::string header =
      absl::StrCat("{'descr': '", type, "', 'fortran_order': ", fortran ? "True" : "False",
                   ", 'shape': (", shape, "), }\n");
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + values;
}

TEST(Idx, BytesAreScaledAndOtherTypesAreReadAsTheyAre) {
  const std::string labels = IdxBytes(8, {2}, "\x02\x00"s);
  EXPECT_EQ(Pair(IdxBytes(8, {2, 2}, "\x00\xff\x33\x66"s), labels).value(),
            (Matrix{{0, 1, 2}, {0.2F, 0.4F, 0}}));
  EXPECT_EQ(Pair(IdxBytes(0x0b, {2}, "\xff\xfe\x01\x00"s), labels).value(),
            (Matrix{{-2, 2}, {256, 0}}));
  EXPECT_EQ(Pair(IdxBytes(0x0d, {2}, "\0\0\0\0\x3f\xc0\0\0"s), labels).value(),
            (Matrix{{0, 2}, {1.5, 0}}));
}

TEST(Idx, ABadFileIsNamedWithItsCause) {
  const std::string x = IdxBytes(8, {2, 1}, "ab");
  const std::string y = IdxBytes(8, {2}, "\0\1"s);
  EXPECT_ERROR(Pair("", y), "x is empty");
  EXPECT_ERROR(Pair(x, "a,b\n1,2\n"), "y is not an IDX file");
  EXPECT_ERROR(Pair(x.substr(0, 9), y), "x ends inside its header");
  EXPECT_ERROR(Pair(x.substr(0, 13), y), "x is cut short at byte 13");
  EXPECT_ERROR(Pair(x + "c", y), "x goes on past byte 14");
  EXPECT_ERROR(Pair(IdxBytes(8, {0, 5}, ""), y), "its header claims 0 x 5 values");
  EXPECT_ERROR(Pair(IdxBytes(8, {~0U, ~0U, ~0U}, ""), y), "its header claims");
  EXPECT_ERROR(Pair(IdxBytes(0x0d, {2}, "\x7f\xc0\0\0\0\0\0\0"s), y), "x: row 1 has a NaN");
  EXPECT_ERROR(Pair(x, IdxBytes(8, {3}, "abc")), "x has 2 examples but");
  EXPECT_ERROR(Pair(x, IdxBytes(9, {2}, "\x01\xff")), "has the label -1");
  EXPECT_ERROR(Pair(x, IdxBytes(8, {2, 2}, "abcd")), "not a file of labels");
  EXPECT_ERROR(Load("train: 'x'"), "set data.train_labels");
}

TEST(Npy, AMatrixIsATableInEitherOrderAndByteOrder) {
  const std::string labels = Npy("|i1", "2,", "\xff\1");
  const Matrix expected = {{-1, 1, 0}, {1, -1, 1}};
  EXPECT_EQ(Pair(Npy("<i2", "2, 2", "\1\0\4\0\3\0\2\0"s), labels).value(), expected);
  EXPECT_EQ(Pair(Npy(">i2", "2, 2", "\0\1\0\3\0\4\0\2"s, /*fortran=*/true), labels).value(),
            expected);
  EXPECT_ERROR(Pair(Npy("|O", "2,", ""), labels), "does not hold plain numbers");
  EXPECT_ERROR(Pair(Npy("<f4", "2, 99999999999", ""), labels), "its header claims");
}

TEST(Npy, ImagesMayHaveTheirChannelsLast) {
  std::string first;
  std::string last;
  for (int i = 0; i < 2 * 15; ++i) {
    first += static_cast<char>(i);
    last += static_cast<char>(i / 15 * 15 + i % 3 * 5 + i % 15 / 3);
  }
  const std::string labels = Npy("|u1", "2,", "\0\1"s);
  EXPECT_EQ(Pair(Npy("|u1", "2, 5, 1, 3", last), labels).value(),
            Pair(Npy("|u1", "2, 3, 5, 1", first), labels).value());
}

TEST(Npy, AMatrixOfBytesIsATableUnlessItsRowsAreImages) {
  const auto first_value = [](int width, const std::string& data = "") {
    WriteTestFile("y", Npy("|u1", "2,", "\0\1"s));
    const std::string rows = std::string(width, '\x33') + std::string(width, '\xff');
    return RowsOfFile("x", Npy("|u1", absl::StrCat("2, ", width), rows),
                      "train_labels: 'y' test_labels: 'y' " + data)
        .value()[0][0];
  };
  for (const int width : {4, 50, 785}) EXPECT_EQ(first_value(width), -1) << width;
  for (const int width : {64, 784, 3072}) EXPECT_EQ(first_value(width), 0.2F) << width;
  EXPECT_EQ(first_value(50, "pixels: true"), 0.2F);
  EXPECT_EQ(first_value(64, "pixels: false"), -1);
}

TEST(Cifar, ReadsBothKindsAndNamesACutRecord) {
  const std::string image = "\xff" + std::string(3071, '\x33');
  const Matrix ten = RowsOfFile("a.bin", "\7" + image + "\1" + image).value();
  EXPECT_THAT(ten[0], testing::SizeIs(3073));
  EXPECT_EQ(std::tuple(ten[0][0], ten[0][1], ten[0].back()), std::tuple(1.0F, 0.2F, 7.0F));
  EXPECT_EQ(RowsOfFile("b.bin", "\x13\x63" + image + "\1\2" + image).value()[0].back(), 99);
  EXPECT_ERROR(RowsOfFile("a.bin", "\7" + image + "\1abc"),
               "a.bin: the CIFAR record at byte 3073 is cut short");
}

}  // namespace
}  // namespace tandem
