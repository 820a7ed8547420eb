#include "worker/data/load_data.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "common/sync/plan.h"
#include "worker/data/fashion_mnist.h"
#include "worker/data/idx.h"
#include "worker/data/order.h"
#include "xxhash.h"

namespace tandem {
namespace {

constexpr int kMostFeatures = 1 << 24;
constexpr int kMostClasses = 1 << 20;

class IdxDataset final : public Dataset {
 public:
  static absl::StatusOr<std::shared_ptr<IdxDataset>> Load(const Path& examples, Path labels);

  int64_t size() const override { return std::ssize(labels_); }

  // Bytes are pixels, and are scaled to [0, 1].
  int32_t Read(int64_t index, float* features) const override {
    if (const auto* bytes = std::get_if<std::vector<uint8_t>>(&examples_.values)) {
      std::transform(&(*bytes)[index * features_], bytes->data() + (index + 1) * features_,
                     features, [](uint8_t byte) { return static_cast<float>(byte) / 255; });
    } else {
      std::copy_n(&std::get<std::vector<float>>(examples_.values)[index * features_], features_,
                  features);
    }
    return labels_[index];
  }

  DataShape shape() const { return {features_, std::ranges::max(labels_) + 1}; }

  uint64_t Digest(uint64_t seed) const {
    const auto hash = [](const auto& values, uint64_t start) {
      return XXH3_64bits_withSeed(values.data(), values.size() * sizeof(values[0]), start);
    };
    return std::visit([&](const auto& values) { return hash(values, hash(labels_, seed)); },
                      examples_.values);
  }

 private:
  IdxArray examples_;
  int features_ = 0;
  std::vector<int32_t> labels_;
};

absl::StatusOr<std::vector<int32_t>> ReadLabels(const Path& path) {
  ASSIGN_OR_RETURN(const IdxArray array, ReadIdx(path));
  const std::vector<float> values = std::visit(
      [](const auto& all) { return std::vector<float>(all.begin(), all.end()); }, array.values);
  if (std::ssize(values) != array.shape[0]) {
    return Invalid(path.string(), " has more than one value a row, so it is not a file of labels");
  }
  for (size_t row = 0; row < values.size(); ++row) {
    if (values[row] < 0 || values[row] >= kMostClasses || values[row] != std::floor(values[row])) {
      return Invalid(path.string(), ": label ", row + 1, " is ", values[row],
                     ", not a whole number from 0 to ", kMostClasses - 1);
    }
  }
  return std::vector<int32_t>(values.begin(), values.end());
}

absl::StatusOr<std::shared_ptr<IdxDataset>> IdxDataset::Load(const Path& examples, Path labels) {
  auto dataset = std::make_shared<IdxDataset>();
  ASSIGN_OR_RETURN(dataset->examples_, ReadIdx(examples));
  if (labels.empty()) {
    labels = examples.parent_path() / absl::StrReplaceAll(examples.filename().string(),
                                                          {{"images", "labels"}, {"idx3", "idx1"}});
    if (labels == examples) {
      return Invalid("cannot tell from its name where the labels of ", examples.string(),
                     " are; set data.train_labels and data.test_labels");
    }
  }
  ASSIGN_OR_RETURN(dataset->labels_, ReadLabels(labels));

  const int64_t rows = dataset->examples_.shape[0];
  if (rows != dataset->size()) {
    return Invalid(examples.string(), " has ", rows, " examples but ", labels.string(), " has ",
                   dataset->size(), " labels");
  }
  const int64_t features =
      std::visit([](const auto& all) { return std::ssize(all); }, dataset->examples_.values) / rows;
  if (features > kMostFeatures) {
    return Invalid(examples.string(), " has ", features, " features; the limit is ", kMostFeatures);
  }
  dataset->features_ = static_cast<int>(features);
  return dataset;
}

// A run of a seeded permutation of another data set.
class Part final : public Dataset {
 public:
  Part(std::shared_ptr<const Dataset> whole, int64_t first, int64_t size, uint64_t seed)
      : whole_(std::move(whole)), first_(first), size_(size), seed_(seed) {}

  int64_t size() const override { return size_; }
  int32_t Read(int64_t index, float* features) const override {
    return whole_->Read(Permute(first_ + index, whole_->size(), seed_), features);
  }

 private:
  std::shared_ptr<const Dataset> whole_;
  int64_t first_;
  int64_t size_;
  uint64_t seed_;
};

}  // namespace

absl::StatusOr<JobData> LoadData(const Job& job, const Path& data_root) {
  DataConfig files = job.data();
  if (!files.dataset().empty()) {
    ASSIGN_OR_RETURN(files, FindFashionMnist(data_root));
  }
  const auto locate = [&](const std::string& path) {
    return path.empty() ? Path() : data_root / path;
  };
  ASSIGN_OR_RETURN(const auto train,
                   IdxDataset::Load(locate(files.train()), locate(files.train_labels())));
  JobData data{train->shape(), train, nullptr, train->Digest(0)};

  if (files.test().empty()) {
    if (train->size() < 2) {
      return Invalid(files.train(), " has one example, so none can be held out; set data.test");
    }
    const int64_t held = std::max<int64_t>(train->size() / 10, 1);
    const uint64_t seed = SeedFor(job, Draw::kHoldOut);
    data.test = std::make_shared<Part>(train, 0, held, seed);
    data.train = std::make_shared<Part>(train, held, train->size() - held, seed);
    return data;
  }
  ASSIGN_OR_RETURN(const auto test,
                   IdxDataset::Load(locate(files.test()), locate(files.test_labels())));
  if (test->shape().features != data.shape.features) {
    return Invalid(files.test(), " has ", test->shape().features, " features but ", files.train(),
                   " has ", data.shape.features);
  }
  data.shape.classes = std::max(data.shape.classes, test->shape().classes);
  data.test = test;
  data.digest = test->Digest(data.digest);
  return data;
}

}  // namespace tandem
