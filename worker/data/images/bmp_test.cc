// tests/python/images_test.py compares every format with Pillow. This test is here so that the
// sanitizers see Boost.GIL, which is compiled into Tandem, read damaged files.

#include <random>
#include <string>
#include <vector>

#include "tests/support/expect.h"
#include "worker/data/images/decoders.h"

namespace tandem {
namespace {

using Bytes = std::vector<uint8_t>;

// A picture of 4 x 2 pixels. `table` is its palette or its masks.
std::string Bmp(uint32_t bits, uint32_t compression, const std::vector<uint32_t>& table,
                const Bytes& pixels) {
  const auto entries = static_cast<uint32_t>(table.size());
  std::vector<uint32_t> words = {0, 0, 54 + 4 * entries, 40, 4, 2, bits << 16 | 1, compression, 0,
                                 0, 0, entries,          0};
  words.insert(words.end(), table.begin(), table.end());
  return "BM" + std::string(reinterpret_cast<const char*>(words.data()), 4 * words.size()) +
         std::string(pixels.begin(), pixels.end());
}

std::string WithPalette(uint32_t bits, uint32_t compression, const Bytes& pixels) {
  return Bmp(bits, compression, {0x010203, 0x040506}, pixels);
}

TEST(Bmp, AnIndexBeyondThePaletteIsBlack) {
  EXPECT_THAT(DecodeBmp(WithPalette(8, 0, {1, 1, 1, 1, 0, 2, 255, 1})).value().picture.rgb,
              testing::ElementsAre(1, 2, 3, 0, 0, 0, 0, 0, 0, 4, 5, 6,  //
                                   4, 5, 6, 4, 5, 6, 4, 5, 6, 4, 5, 6));
}

TEST(Bmp, RunsMustCoverEachRow) {
  EXPECT_OK(DecodeBmp(WithPalette(4, 2, {4, 0x01, 0, 0, 1, 0x10, 0, 3, 0x01, 0x10, 0, 1})));
  EXPECT_ERROR(DecodeBmp(WithPalette(4, 2, {4, 0x01, 0, 0, 1, 0x10, 0, 4, 0x01, 0x10, 0, 1})),
               "a run goes beyond the end of row 2");
  EXPECT_ERROR(DecodeBmp(WithPalette(8, 1, {4, 1, 0, 0, 3, 0, 0, 1})), "leave out pixels of row 2");
  EXPECT_ERROR(DecodeBmp(WithPalette(8, 1, {4, 1, 0, 1})), "leave out pixels of row 1");
  EXPECT_ERROR(DecodeBmp(WithPalette(8, 1, {0, 2, 1, 1, 3, 1, 0, 1})), "leave out pixels");
}

TEST(Bmp, ACutFileIsRefusedAndADamagedOneStaysInBounds) {
  std::mt19937 random(1);
  for (const std::string& file :
       {WithPalette(1, 0, Bytes(8, 0x50)), WithPalette(4, 0, Bytes(8, 0x10)),
        WithPalette(8, 0, Bytes(8, 1)), WithPalette(8, 1, {4, 1, 0, 0, 0, 4, 1, 0, 1, 0, 0, 1}),
        WithPalette(4, 2, {4, 0x01, 0, 0, 1, 0x10, 0, 3, 0x01, 0x10, 0, 1}),
        Bmp(16, 0, {}, Bytes(16, 7)), Bmp(16, 3, {0xf800, 0x7e0, 0x1f}, Bytes(16, 7)),
        Bmp(24, 0, {}, Bytes(24, 7)), Bmp(32, 3, {0xff00, 0xff0000, 0xff000000}, Bytes(32, 7))}) {
    ASSERT_OK(DecodeBmp(file));
    for (size_t size = 0; size < file.size(); ++size) {
      EXPECT_EQ(DecodeBmp(file.substr(0, size)).status().message(), "the file is cut short");
    }
    for (int trial = 0; trial < 2000; ++trial) {
      std::string damaged = file;
      for (int i = 0; i <= trial % 3; ++i)
        damaged[random() % file.size()] = static_cast<char>(random() >> random() % 32);
      const absl::StatusOr<StoredPicture> read = DecodeBmp(damaged);
      // No byte of the file can give over 128 pixels.
      EXPECT_TRUE(read.ok() ? read->picture.area() <= 128 * std::ssize(file)
                            : absl::IsInvalidArgument(read.status()));
    }
  }
}

}  // namespace
}  // namespace tandem
