#include "worker/data/examples.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/schema/categories.h"
#include "kernels/ops/portable.h"
#include "worker/data/formats/column_builder.h"
#include "worker/data/order.h"

namespace tandem {
namespace {

constexpr double kMostFeatures = 1 << 29;

int64_t FeaturesOf(const Column& column) {
  if (column.kind() == Column::IGNORED) return 0;
  return (column.kind() == Column::NUMBER ? 1 : column.values_size()) +
         (column.missing() > 0 ? 1 : 0);
}

// For each of `own`'s values, its place among `shared`'s, or -1.
std::vector<int> Places(const Column& own, const Column& shared) {
  absl::flat_hash_map<std::string, int> known;
  for (int i = 0; i < shared.values_size(); ++i)
    known.emplace(CategoryKey(shared, shared.values(i)), i);
  std::vector<int> places;
  for (const std::string& value : own.values()) {
    const auto found = known.find(CategoryKey(shared, value));
    places.push_back(found != known.end() ? found->second : -1);
  }
  return places;
}

class Rows final : public Dataset {
 public:
  Rows(std::shared_ptr<const Scan> scan, Schema schema, DataShape shape, const DataConfig& config)
      : scan_(std::move(scan)),
        schema_(std::move(schema)),
        shape_(shape),
        flip_(config.flip()),
        crop_(config.crop()) {
    for (int i = 0; i < schema_.columns_size(); ++i) {
      categories_.push_back(Places(scan_->schema.columns(i), schema_.columns(i)));
    }
  }

  absl::Status MapLabels() {
    if (shape_.classes == 0) return absl::OkStatus();
    const Column& own = scan_->schema.label();
    const std::vector<int> places = Places(own, schema_.label());
    for (int i = 0; i < own.values_size(); ++i) {
      if (places[i] < 0)
        return Invalid("the label ", Quoted(own.values(i)), " is not one of the model's classes");
      classes_[own.numeric() ? ParseNumber(own.values(i)).value_or(i) : i] = places[i];
    }
    return absl::OkStatus();
  }

  int64_t size() const override { return scan_->rows(); }
  int64_t most_entries() const override {
    const size_t cell = schema_.kind() != Schema::TABLE ? sizeof(Entry)
                        : schema_.hashed()              ? sizeof(double)
                                                        : sizeof(float);
    return std::max<int64_t>(schema_.columns_size(),
                             static_cast<int64_t>(scan_->longest_row() / cell));
  }

  absl::Status Read(int64_t index, std::optional<uint64_t> noise, Example& example) const override {
    ASSIGN_OR_RETURN(const double label, scan_->ReadRow(index, example.scratch));
    const auto found = classes_.find(label);
    example.label = found != classes_.end() ? found->second : 0;
    example.target =
        static_cast<float>((label - schema_.label().mean()) / SpreadOf(schema_.label()));
    example.indices.clear();
    example.keys.clear();
    example.values.assign(shape_.input == DataShape::Input::kDense ? shape_.features : 0, 0);
    if (schema_.kind() == Schema::TABLE) {
      schema_.hashed() ? ReadHashed(example) : ReadTable(example);
    } else if (schema_.kind() == Schema::SPARSE) {
      ReadSparse(example);
    } else if (schema_.pixels()) {
      ReadDense(noise, example,
                [&](size_t i) { return static_cast<float>(example.scratch[i]) / 255; });
    } else {
      ReadDense(noise, example,
                [&](size_t i) { return ops::Load<float>(&example.scratch[4 * i]); });
    }
    return absl::OkStatus();
  }

 private:
  void Set(Example& example, int64_t feature, double value) const {
    if (shape_.input == DataShape::Input::kDense) {
      example.values[feature] = static_cast<float>(value);
      return;
    }
    if (shape_.input == DataShape::Input::kKeys) {
      example.keys.push_back(feature);
    } else {
      example.indices.push_back(static_cast<int32_t>(feature));
    }
    example.values.push_back(static_cast<float>(value));
  }

  void ReadTable(Example& example) const {
    const uint8_t* lists = example.scratch.data() + sizeof(float) * categories_.size();
    int64_t first = 0;
    for (size_t i = 0; i < categories_.size(); ++i) {
      const Column& column = schema_.columns(static_cast<int>(i));
      const auto cell = ops::Load<float>(&example.scratch[4 * i]);
      const int64_t end = first + FeaturesOf(column);
      const auto set_category = [&](float place) {
        if (const auto own = static_cast<size_t>(place);
            own < categories_[i].size() && categories_[i][own] >= 0)
          Set(example, first + categories_[i][own], 1);
      };
      if (column.longest_list() > 0 && !std::isnan(cell)) {
        for (auto left = static_cast<int>(cell); left > 0; --left, lists += sizeof(float))
          set_category(ops::Load<float>(lists));
      } else if (first == end || (column.count() == 0 && !std::isnan(cell))) {
        // Ignored, or never seen in training.
      } else if (std::isnan(cell)) {
        if (column.missing() > 0) Set(example, end - 1, 1);
      } else if (column.kind() == Column::NUMBER) {
        Set(example, first, (cell + (scan_->origins[i] - column.mean())) / SpreadOf(column));
      } else {
        set_category(cell);
      }
      first = end;
    }
  }

  // A key has its column in its top 12 bits. The rest is a category's hash, zeros for a number, and
  // ones for an empty cell.
  void ReadHashed(Example& example) const {
    constexpr uint64_t kEmpty = (uint64_t{1} << 52) - 1;
    const uint8_t* lists = example.scratch.data() + sizeof(double) * schema_.columns_size();
    for (int i = 0; i < schema_.columns_size(); ++i) {
      const Column& column = schema_.columns(i);
      if (column.kind() == Column::IGNORED) continue;
      const auto cell = ops::Load<double>(&example.scratch[sizeof(double) * i]);
      // A list's keys weigh 1 together.
      if (column.longest_list() > 0 && cell > 0) {
        for (auto left = static_cast<int>(cell); left > 0; --left, lists += sizeof(double)) {
          example.keys.push_back(static_cast<uint64_t>(i) << 52 |
                                 static_cast<uint64_t>(ops::Load<double>(lists)));
          example.values.push_back(static_cast<float>(1 / cell));
        }
        continue;
      }
      const bool empty = std::isnan(cell) || column.count() == 0;
      const bool number = !empty && column.kind() == Column::NUMBER;
      example.keys.push_back(static_cast<uint64_t>(i) << 52 |
                             (empty    ? kEmpty
                              : number ? 0
                                       : static_cast<uint64_t>(cell)));
      example.values.push_back(
          number
              ? static_cast<float>((cell + (scan_->origins[i] - column.mean())) / SpreadOf(column))
              : 1);
    }
  }

  void ReadSparse(Example& example) const {
    for (size_t at = 0; at < example.scratch.size(); at += sizeof(Entry)) {
      const auto [index, value] = ops::Load<Entry>(&example.scratch[at]);
      if (index < schema_.index_base() || index > schema_.last_index()) continue;
      const int scale =
          index < schema_.scales().size() ? static_cast<uint8_t>(schema_.scales()[index]) : 0;
      Set(example, index - (schema_.hashed() ? 0 : schema_.index_base()),
          scale == 0 ? value : std::ldexp(value, 128 - scale));
    }
  }

  template <typename Value>
  void ReadDense(std::optional<uint64_t> noise, Example& example, Value value) const {
    float* out = example.values.data();
    if (!noise.has_value() || (!flip_ && crop_ == 0)) {
      for (int i = 0; i < shape_.features; ++i) out[i] = value(i);
      return;
    }
    const auto shift = [&](int which) {
      return static_cast<int>(ops::SubSeed(*noise, which) % (2 * crop_ + 1)) - crop_;
    };
    const int down = shift(0);
    const int right = shift(1);
    const bool mirrored = flip_ && (*noise & 1) != 0;
    for (int line = 0; line < shape_.channels * shape_.height; ++line) {
      if (const int y = line % shape_.height + down; y < 0 || y >= shape_.height) continue;
      for (int x = std::max(-right, 0); x < std::min(shape_.width - right, shape_.width); ++x) {
        out[line * shape_.width + (mirrored ? shape_.width - 1 - x : x)] =
            value((line + down) * shape_.width + x + right);
      }
    }
  }

  std::shared_ptr<const Scan> scan_;
  Schema schema_;
  DataShape shape_;
  bool flip_;
  int crop_;
  // From the scan's own numbering to the schema's.
  std::vector<std::vector<int>> categories_;
  absl::flat_hash_map<double, int> classes_;
};

class PermutedPart final : public Dataset {
 public:
  PermutedPart(std::shared_ptr<const Dataset> whole, int64_t first, int64_t size,
               std::optional<uint64_t> seed)
      : whole_(std::move(whole)), first_(first), size_(size), seed_(seed) {}

  int64_t size() const override { return size_; }
  int64_t most_entries() const override { return whole_->most_entries(); }
  absl::Status Read(int64_t index, std::optional<uint64_t> noise, Example& example) const override {
    return whole_->Read(
        seed_.has_value() ? Permute(first_ + index, whole_->size(), *seed_) : first_ + index, noise,
        example);
  }

 private:
  std::shared_ptr<const Dataset> whole_;
  int64_t first_;
  int64_t size_;
  std::optional<uint64_t> seed_;
};

double Product(const google::protobuf::RepeatedField<int64_t>& extents) {
  return std::accumulate(extents.begin(), extents.end(), 1.0, [](double product, int64_t extent) {
    return product * static_cast<double>(std::max<int64_t>(extent, 0));
  });
}

std::string Describe(const Schema& schema) {
  if (schema.kind() == Schema::TABLE) return absl::StrCat(schema.columns_size(), " columns");
  if (schema.kind() != Schema::DENSE)
    return schema.kind() == Schema::SPARSE ? "LIBSVM rows" : "tokens";
  return absl::StrCat(absl::StrJoin(schema.shape(), " x "),
                      schema.pixels() ? " unsigned bytes" : " numbers");
}

}  // namespace

absl::StatusOr<DataShape> ShapeOf(const Schema& schema, int context) {
  DataShape shape;
  if (schema.hashed()) {
    shape.input = DataShape::Input::kKeys;
    shape.features = schema.columns_size() - static_cast<int>(std::ranges::count(
                                                 schema.columns(), Column::IGNORED, &Column::kind));
    shape.classes = schema.label().values_size();
    shape.bags = std::ranges::any_of(
        schema.columns(), [](const Column& column) { return column.longest_list() > 0; });
    if (shape.features == 0 && schema.kind() == Schema::TABLE)
      return Invalid("the data has no features");
    return shape;
  }
  double features = 0;
  if (schema.kind() == Schema::TOKENS) {
    shape.input = DataShape::Input::kTokens;
    features = context;
  } else if (schema.kind() == Schema::SPARSE) {
    shape.input = DataShape::Input::kSparse;
    features =
        static_cast<double>(schema.last_index()) - static_cast<double>(schema.index_base()) + 1;
  } else if (schema.kind() == Schema::TABLE) {
    for (const Column& column : schema.columns())
      features += static_cast<double>(FeaturesOf(column));
    if (features > std::max(16 * schema.columns_size(), 256))
      shape.input = DataShape::Input::kSparse;
  } else {
    features = Product(schema.shape());
  }
  if (!(features >= 1 && features <= kMostFeatures)) {
    return Invalid("the data has ", features, " features; there must be 1 to ", kMostFeatures);
  }
  shape.features = static_cast<int>(features);
  if (schema.kind() == Schema::DENSE && schema.shape_size() == 3) {
    shape.channels = static_cast<int>(schema.shape(0));
    shape.height = static_cast<int>(schema.shape(1));
    shape.width = static_cast<int>(schema.shape(2));
  }
  shape.classes =
      schema.kind() == Schema::TOKENS ? schema.vocabulary() : schema.label().values_size();
  return shape;
}

absl::StatusOr<std::shared_ptr<const Dataset>> RowExamples(std::shared_ptr<const Scan> scan,
                                                           const Schema& schema,
                                                           const DataConfig& config) {
  const Schema& own = scan->schema;
  // An image may come flattened.
  const bool same_shape = own.shape_size() == schema.shape_size()
                              ? std::ranges::equal(own.shape(), schema.shape())
                              : Product(own.shape()) == Product(schema.shape());
  if (own.kind() != schema.kind() || own.columns_size() != schema.columns_size() ||
      own.pixels() != schema.pixels() || own.hashed() != schema.hashed() || !same_shape) {
    return Invalid("its examples are ", Describe(own), " where the training data's are ",
                   Describe(schema));
  }
  for (int i = 0; i < own.columns_size(); ++i) {
    if (own.columns(i).count() > 0 && schema.columns(i).count() > 0 &&
        own.columns(i).kind() != schema.columns(i).kind()) {
      return Invalid("column ", Quoted(own.columns(i).name()),
                     " holds numbers in one file and categories in another; ",
                     "say which with data.numeric or data.categorical");
    }
    if (own.columns(i).count() > 0 &&
        (own.columns(i).longest_list() > 0) != (schema.columns(i).longest_list() > 0))
      return Invalid("column ", Quoted(own.columns(i).name()),
                     " holds lists in only one of the files");
  }
  ASSIGN_OR_RETURN(const DataShape shape, ShapeOf(schema, 0));
  if (shape.channels == 0 && (config.flip() || config.crop() > 0)) {
    return Invalid("data.flip and data.crop are for images");
  }
  auto rows = std::make_shared<Rows>(std::move(scan), schema, shape, config);
  RETURN_IF_ERROR(rows->MapLabels());
  return rows;
}

std::shared_ptr<const Dataset> Part(std::shared_ptr<const Dataset> whole, int64_t first,
                                    int64_t size, std::optional<uint64_t> seed) {
  return std::make_shared<PermutedPart>(std::move(whole), first, size, seed);
}

}  // namespace tandem
