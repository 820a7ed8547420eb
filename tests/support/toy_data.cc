#include "tests/support/toy_data.h"

#include <random>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace tandem {

std::string IdxBytes(uint8_t type, const std::vector<uint32_t>& shape, const std::string& values) {
  std::string bytes = {0, 0, static_cast<char>(type), static_cast<char>(shape.size())};
  for (const uint32_t extent : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(extent >> shift);
  }
  return bytes + values;
}

Path WriteToyData(const Path& folder, const std::string& name, int rows, int seed) {
  std::mt19937 random(seed);
  std::string images;
  std::string labels;
  for (int row = 0; row < rows; ++row) {
    const int label = row % kToyClasses;
    labels += static_cast<char>(label);
    for (int i = 0; i < kToyFeatures; ++i) {
      images += static_cast<char>(random() % 160 + (i % kToyClasses == label ? 90 : 0));
    }
  }
  const auto count = static_cast<uint32_t>(rows);
  CHECK_OK(MakeDirectories(folder));
  CHECK_OK(WriteFile(folder / (name + "-images-idx3"), IdxBytes(8, {count, 8, 8}, images)));
  CHECK_OK(WriteFile(folder / (name + "-labels-idx1"), IdxBytes(8, {count}, labels)));
  return folder / (name + "-images-idx3");
}

std::string ToyJobText(const Path& folder) {
  return absl::StrCat("model { mlp { hidden: [96, 40] } }\n", "data { train: '",
                      WriteToyData(folder, "train", 500, 1).string(), "' test: '",
                      WriteToyData(folder, "test", 101, 2).string(), "' }\n",
                      "optimizer { adamw {} learning_rate: 3e-3 }\n",
                      "batch_size: 16 workers: 2 stop { steps: 100 }\n");
}

std::string ToyTableJobText(const Path& folder) {
  std::mt19937 random(1);
  std::string text = "x,user,item,tag,label\n";
  for (int row = 0; row < 2000; ++row) {
    const auto x = random() % 10;
    const auto user = random() % 8;
    const auto item = random() % 8;
    absl::StrAppend(&text, x, ",u", user, ",i", item, ",t", random() % 300, ",",
                    user % 2 == item % 2 || x == 9 ? 1 : 0, "\n");
  }
  WriteFile(folder / "rows.csv", text).IgnoreError();
  return absl::StrCat(
      "model { deepfm { machine { factors: 3 init_deviation: 0.1 l2: 0.01 } hidden: 4 } } data { "
      "train: '",
      (folder / "rows.csv").string(),
      "' } table { learning_rate: 0.2 } workers: 2 batch_size: 16 stop { steps: 200 } ");
}

}  // namespace tandem
