// Arrays of examples, with their labels in a second file: IDX and NumPy.

#include <algorithm>
#include <cfloat>
#include <regex>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "worker/data/formats/array_file.h"
#include "worker/data/formats/column_builder.h"
#include "worker/data/formats/readers.h"

namespace tandem {
namespace {

constexpr int64_t kWidestTable = 1 << 16;

absl::StatusOr<Path> LabelFile(const ScanRequest& request, size_t index) {
  if (request.label_files.size() == request.files.size()) return request.label_files[index];
  if (!request.label_files.empty()) {
    return Invalid(request.files.size(), " files of examples have ", request.label_files.size(),
                   " of labels");
  }
  const Path& examples = request.files[index];
  if (const std::optional<std::string> name = LabelsNameFor(examples.filename()))
    return examples.parent_path() / *name;
  return Invalid("cannot tell from its name where the labels of ", examples.string(),
                 " are; set data.train_labels and data.test_labels, or for token ids "
                 "data.format=TOKENS");
}

// Of at least 8 x 8.
bool IsSquareImage(int64_t pixels) {
  const int64_t side = std::llround(std::sqrt(pixels));
  return side >= 8 && side * side == pixels;
}

class ArrayReader {
 public:
  ArrayReader(const ScanRequest& request, Scan& scan)
      : request_(request), scan_(scan), npy_(scan.format == DataConfig::NPY) {}

  absl::Status Read() {
    for (size_t i = 0; i < request_.files.size(); ++i) RETURN_IF_ERROR(ReadPair(i));
    for (size_t i = 0; i < columns_.size(); ++i) {
      Column& column = *scan_.schema.add_columns();
      column.set_name(absl::StrCat(i + 1));
      columns_[i].Finish(column);
      scan_.origins.push_back(columns_[i].origin());
    }
    return labels_.Finish(request_, *scan_.schema.mutable_label(), /*indices=*/!npy_);
  }

 private:
  absl::Status ReadPair(size_t index) {
    const Path& path = request_.files[index];
    const size_t budget = size_t{1} * request_.config.memory_mb() << 20;
    ASSIGN_OR_RETURN(ArrayFile examples, ArrayFile::Open(path, npy_, budget));
    if (index == 0) Declare(examples);
    if (examples.row_shape() != row_shape_ || examples.unsigned_bytes() != unsigned_bytes_) {
      return Invalid(path.string(), " differs in shape or type from ", request_.files[0].string());
    }
    std::optional<ArrayFile> labels;
    if (request_.needs_labels) {
      ASSIGN_OR_RETURN(const Path label_path, LabelFile(request_, index));
      RETURN_IF_ERROR(request_.roots.Check(label_path));
      ASSIGN_OR_RETURN(labels, ArrayFile::Open(label_path, npy_, budget));
      if (labels->row_size() != 1) {
        return Invalid(label_path.string(),
                       " has more than one value a row, so it is not a file of labels");
      }
      if (labels->rows() != examples.rows()) {
        return Invalid(path.string(), " has ", examples.rows(), " examples but ",
                       label_path.string(), " has ", labels->rows(), " labels");
      }
    }
    for (int64_t row = 0; row < examples.rows(); ++row) {
      double label = 0;
      if (labels.has_value()) {
        RETURN_IF_ERROR(labels->Next());
        label = labels->Value(0);
        if (!std::isfinite(label)) return Invalid(labels->Where(), " is NaN or infinite");
        labels_.AddNumber(label);
      }
      RETURN_IF_ERROR(examples.Next());
      RETURN_IF_ERROR(AddRow(examples, label));
    }
    return absl::OkStatus();
  }

  // For unsigned bytes.
  bool HoldsPixels(int64_t row_size) {
    if (row_shape_.size() > 1) return true;
    if (request_.config.has_pixels()) return request_.config.pixels();
    if (!request_.rules.table_rules().byte_tables()) return true;
    const bool pixels =
        IsSquareImage(row_size) || (row_size % 3 == 0 && IsSquareImage(row_size / 3));
    scan_.notes.push_back(absl::StrCat("each row of ", row_size, " bytes is taken for ",
                                       pixels ? "the pixels of an image" : "the numbers of a table",
                                       " (see data.pixels)"));
    return pixels;
  }

  // A NumPy matrix is a table, whose columns are scaled and may have NaN for an empty cell.
  void Declare(const ArrayFile& examples) {
    row_shape_ = examples.row_shape();
    unsigned_bytes_ = examples.unsigned_bytes();
    const bool table = request_.known != nullptr
                           ? request_.known->kind() == Schema::TABLE
                           : npy_ && examples.row_size() <= kWidestTable &&
                                 !(unsigned_bytes_ && HoldsPixels(examples.row_size()));
    if (table && row_shape_.size() <= 1) {
      scan_.schema.set_kind(Schema::TABLE);
      *scan_.schema.mutable_table_rules() = request_.rules.table_rules();
      columns_.resize(examples.row_size());
      scan_.schema.set_label_position(static_cast<int>(columns_.size()));
      return;
    }
    scan_.schema.set_pixels(unsigned_bytes_);
    std::vector<int64_t> shape = {examples.row_size()};
    if (row_shape_.size() == 2) shape = {1, row_shape_[0], row_shape_[1]};
    if (row_shape_.size() == 3) shape = row_shape_;
    if (shape.size() == 3 && shape[2] <= 4 && shape[0] > 4) {
      interleaved_ = shape[2];
      std::ranges::rotate(shape, shape.begin() + 2);
    }
    scan_.schema.mutable_shape()->Assign(shape.begin(), shape.end());
  }

  absl::Status AddRow(const ArrayFile& examples, double label) {
    const int64_t size = examples.row_size();
    const auto planar = [&](int64_t i) {
      return i % interleaved_ * (size / interleaved_) + i / interleaved_;
    };
    if (scan_.schema.pixels()) {
      if (interleaved_ == 1) return scan_.AddRow(label, absl::MakeSpan(examples.bytes()));
      pixels_.resize(size);
      for (int64_t i = 0; i < size; ++i) pixels_[planar(i)] = examples.bytes()[i];
      return scan_.AddRow(label, absl::MakeSpan(pixels_));
    }
    values_.resize(size);
    for (int64_t i = 0; i < size; ++i) {
      const double value = examples.Value(i);
      if (!columns_.empty() && std::isnan(value)) {
        columns_[i].AddMissing();
        values_[i] = NAN;
        continue;
      }
      if (!(std::abs(value) <= FLT_MAX))
        return Invalid(examples.Where(), " has a NaN or infinite value");
      values_[planar(i)] =
          static_cast<float>(columns_.empty() ? value : columns_[i].AddNumber(value));
    }
    return scan_.AddRow(label, absl::MakeSpan(values_));
  }

  const ScanRequest& request_;
  Scan& scan_;
  const bool npy_;
  std::vector<int64_t> row_shape_;
  bool unsigned_bytes_ = false;
  // The channels of images that are stored channels last.
  int64_t interleaved_ = 1;
  std::vector<ColumnBuilder> columns_;
  LabelBuilder labels_;
  std::vector<uint8_t> pixels_;
  std::vector<float> values_;
};

}  // namespace

std::optional<std::string> LabelsNameFor(const std::string& examples) {
  static const std::regex* const kWordX = new std::regex("(^|[-_.])[xX](?=[-_.])");
  std::string name = absl::StrReplaceAll(examples, {{"images", "labels"}, {"idx3", "idx1"}});
  if (name == examples) name = std::regex_replace(examples, *kWordX, "$1y");
  if (name == examples) return std::nullopt;
  return name;
}

absl::Status ReadArrays(const ScanRequest& request, Scan& scan) {
  return ArrayReader(request, scan).Read();
}

}  // namespace tandem
