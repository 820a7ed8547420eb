#include <png.h>

#include <array>

#include "tests/support/read_data.h"
#include "worker/data/scan_files.h"

namespace tandem {
namespace {

using testing::ElementsAre;

using Colour = std::array<uint8_t, 3>;

std::vector<uint8_t> Plain(Colour colour, int side) {
  std::vector<uint8_t> rgb;
  for (int i = 0; i < side * side; ++i) rgb.insert(rgb.end(), colour.begin(), colour.end());
  return rgb;
}

// `pixels` are RGB or RGBA.
std::string Png(const std::vector<uint8_t>& pixels, uint32_t side) {
  png_image png{.version = PNG_IMAGE_VERSION, .width = side, .height = side};
  png.format = pixels.size() == size_t{4} * side * side ? PNG_FORMAT_RGBA : PNG_FORMAT_RGB;
  std::string bytes(1 << 16, '\0');
  size_t size = bytes.size();
  EXPECT_NE(png_image_write_to_memory(&png, bytes.data(), &size, 0, pixels.data(), 0, nullptr), 0);
  return bytes.substr(0, size);
}

// The bytes of each row, and so of each picture, channels first.
std::vector<std::vector<uint8_t>> PixelsOf(const std::string& name, const Schema* known) {
  const auto scan =
      ScanFiles(TestDir() / name, "", {.known = known, .needs_labels = false}).value();
  std::vector<std::vector<uint8_t>> rows;
  EXPECT_OK(scan->ForEachRow(
      [&](double, absl::Span<uint8_t> row) { rows.emplace_back(row.begin(), row.end()); }));
  return rows;
}

TEST(Images, FoldersAreClassesAndPicturesAreFittedToOneSize) {
  WriteTestFile("pets/cat/1.png", Png({255, 0, 0, 0, 255, 0, 0, 0, 255, 51, 51, 51}, 2));
  WriteTestFile("pets/dog/old/2.JPG", Png(Plain({255, 102, 0}, 16), 16));
  WriteTestFile("pets/dog/old/3.png", Png(Plain({0, 0, 0}, 2), 2));
  WriteTestFile("pets/dog/.DS_Store", "x");
  WriteTestFile("pets/dog/notes.txt", "x");
  const JobData data = Load("train: 'pets' test: 'pets'").value();
  EXPECT_THAT(data.schema.label().values(), ElementsAre("cat", "dog"));
  const Matrix rows = RowsOf(*data.train, data.shape);
  EXPECT_THAT(rows[0], ElementsAre(1, 0, 0, 0.2F, 0, 1, 0, 0.2F, 0, 0, 1, 0.2F, 0));
  EXPECT_THAT(rows[1], ElementsAre(1, 1, 1, 1, 0.4F, 0.4F, 0.4F, 0.4F, 0, 0, 0, 0, 1));
  EXPECT_EQ(Load("train: 'pets' image_size: 5").value().shape.features, 75);
}

TEST(Images, TheFoldersOfASplitAreNotClasses) {
  for (const char* folder : {"train/ship", "train/train", "Val/ship", "Val/train"})
    WriteTestFile(absl::StrCat("all/", folder, "/1.png"), Png(Plain({1, 2, 3}, 2), 2));
  EXPECT_ERROR(Load("train: 'all'"), "would have the class \"Val\"");
  EXPECT_THAT(Load("train: 'all/train' test: 'all/Val'").value().schema.label().values(),
              ElementsAre("ship", "train"));
}

TEST(Images, ADamagedPictureIsNamed) {
  WriteTestFile("a/x/1.png", Png(Plain({1, 2, 3}, 16), 16).substr(0, 50));
  EXPECT_ERROR(Load("train: 'a'"), "cannot decode " + (TestDir() / "a/x/1.png").string());
  WriteTestFile("b/x/1.jpg", "<html>Not found</html>");
  EXPECT_ERROR(Load("train: 'b'"), "1.jpg is not a PNG, JPEG, WebP, BMP or TIFF file");
  WriteTestFile("c/1.png", Png(Plain({1, 2, 3}, 2), 2));
  EXPECT_ERROR(Load("train: 'c'"), "1.png needs to be in a folder");
}

TEST(Images, AFewPicturesOfAnotherSizeDoNotSetTheShape) {
  for (int i = 10; i < 50; ++i) {
    const int side = i < 13 ? 1 : i < 45 ? 12 : 300;
    WriteTestFile(absl::StrCat("set/", i / 30, "/", i, ".png"), Png(Plain({1, 2, 3}, side), side));
  }
  EXPECT_THAT(Load("train: 'set'").value().schema.shape(), ElementsAre(3, 12, 12));
}

TEST(Images, ATableThatStartsAsABitmapDoesIsATable) {
  WriteTestFile("patients.csv", "BMI,age,label\n21.5,30,a\n31.5,40,b\n25,50,a\n");
  EXPECT_EQ(Load("train: 'patients.csv'").value().schema.kind(), Schema::TABLE);
}

TEST(Images, AModelOfGreyArraysGetsPillowsGrey) {
  WriteTestFile("set/a/1.png", Png({10, 48, 231}, 1));
  Schema schema = Parse<Schema>("shape: [1, 1, 1] pixels: true image_rules: PILLOW");
  EXPECT_THAT(PixelsOf("set", &schema), ElementsAre(ElementsAre(57)));
  schema.clear_image_rules();
  EXPECT_THAT(PixelsOf("set", &schema), ElementsAre(ElementsAre(58)));
}

TEST(Images, AStoredSchemaKeepsItsRules) {
  WriteTestFile("set/a/1.png", Png({10, 20, 30, 0}, 1));
  WriteTestFile("set/b/2.webp", Png({40, 50, 60}, 1));
  Schema schema = Load("train: 'set'").value().schema;
  EXPECT_EQ(schema.image_rules(), Schema::PILLOW);
  EXPECT_THAT(PixelsOf("set", &schema),
              ElementsAre(ElementsAre(10, 20, 30), ElementsAre(40, 50, 60)));
  schema.clear_image_rules();
  EXPECT_THAT(PixelsOf("set", &schema), ElementsAre(ElementsAre(255, 255, 255)));
}

}  // namespace
}  // namespace tandem
