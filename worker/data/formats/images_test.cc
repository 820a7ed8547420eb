#include <png.h>
#include <turbojpeg.h>

#include <array>

#include "tests/support/read_data.h"

namespace tandem {
namespace {

using Colour = std::array<uint8_t, 3>;

std::vector<uint8_t> Plain(Colour colour, int side) {
  std::vector<uint8_t> rgb;
  for (int i = 0; i < side * side; ++i) rgb.insert(rgb.end(), colour.begin(), colour.end());
  return rgb;
}

std::string Png(const std::vector<uint8_t>& rgb, uint32_t side) {
  png_image png{
      .version = PNG_IMAGE_VERSION, .width = side, .height = side, .format = PNG_FORMAT_RGB};
  std::string bytes(1 << 16, '\0');
  size_t size = bytes.size();
  EXPECT_NE(png_image_write_to_memory(&png, bytes.data(), &size, 0, rgb.data(), 0, nullptr), 0);
  return bytes.substr(0, size);
}

std::string Jpeg(const std::vector<uint8_t>& rgb, int side) {
  tjhandle jpeg = tj3Init(TJINIT_COMPRESS);
  tj3Set(jpeg, TJPARAM_QUALITY, 100);
  tj3Set(jpeg, TJPARAM_SUBSAMP, TJSAMP_444);
  unsigned char* data = nullptr;
  size_t size = 0;
  EXPECT_EQ(tj3Compress8(jpeg, rgb.data(), side, 0, side, TJPF_RGB, &data, &size), 0);
  std::string bytes(data, data + size);
  tj3Free(data);
  tj3Destroy(jpeg);
  return bytes;
}

TEST(Images, FoldersAreClassesAndPicturesAreFittedToTheFirst) {
  WriteTestFile("pets/cat/1.png", Png({255, 0, 0, 0, 255, 0, 0, 0, 255, 51, 51, 51}, 2));
  WriteTestFile("pets/dog/old/2.JPG", Jpeg(Plain({255, 102, 0}, 16), 16));
  WriteTestFile("pets/dog/.DS_Store", "x");
  WriteTestFile("pets/dog/notes.txt", "x");
  const JobData data = Load("train: 'pets' test: 'pets'").value();
  EXPECT_THAT(data.schema.label().values(), testing::ElementsAre("cat", "dog"));
  const Matrix rows = RowsOf(*data.train, data.shape);
  EXPECT_THAT(rows[0], testing::ElementsAre(1, 0, 0, 0.2F, 0, 1, 0, 0.2F, 0, 0, 1, 0.2F, 0));
  EXPECT_THAT(rows[1], testing::Pointwise(testing::FloatNear(0.01),
                                          {1., 1., 1., 1., .4, .4, .4, .4, 0., 0., 0., 0., 1.}));
  EXPECT_EQ(Load("train: 'pets' image_size: 5").value().shape.features, 75);
}

TEST(Images, TheFoldersOfASplitAreNotClasses) {
  for (const char* folder : {"train/ship", "train/train", "Val/ship", "Val/train"})
    WriteTestFile(absl::StrCat("all/", folder, "/1.png"), Png(Plain({1, 2, 3}, 2), 2));
  EXPECT_ERROR(Load("train: 'all'"), "would have the class \"Val\"");
  EXPECT_THAT(Load("train: 'all/train' test: 'all/Val'").value().schema.label().values(),
              testing::ElementsAre("ship", "train"));
}

TEST(Images, ADamagedPictureIsNamed) {
  WriteTestFile("a/x/1.png", Png(Plain({1, 2, 3}, 16), 16).substr(0, 50));
  EXPECT_ERROR(Load("train: 'a'"), "cannot decode " + (TestDir() / "a/x/1.png").string());
  const std::string jpeg = Jpeg(Plain({1, 2, 3}, 64), 64);
  WriteTestFile("b/x/1.jpg", jpeg.substr(0, jpeg.size() - 20));
  EXPECT_ERROR(Load("train: 'b'"), "1.jpg: Premature end");
  WriteTestFile("c/1.jpg", jpeg);
  EXPECT_ERROR(Load("train: 'c'"), "1.jpg needs to be in a folder");
}

}  // namespace
}  // namespace tandem
