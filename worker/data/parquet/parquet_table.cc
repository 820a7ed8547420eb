#include "worker/data/parquet/parquet_table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/escaping.h"
#include "common/base/status.h"
#include "nlohmann/json.hpp"

namespace tandem {
namespace {

// Hive writes "a/b" as "a%2Fb".
std::string Unescaped(std::string_view name) {
  std::string text;
  for (size_t i = 0; i < name.size(); ++i) {
    std::string byte;
    const bool escape = name[i] == '%' && i + 2 < name.size() &&
                        absl::HexStringToBytes(name.substr(i + 1, 2), &byte);
    text += escape ? byte[0] : name[i];
    i += escape ? 2 : 0;
  }
  return text;
}

class ParquetTable final : public ParquetFile {
 public:
  ParquetTable(std::unique_ptr<ParquetFile> file, const Path& folders)
      : file_(std::move(file)), footer_(file_->footer()) {
    footer_.columns.clear();
    AddIndex();
    const size_t index = sources_.size();
    for (int i = 0; i < std::ssize(file_->footer().columns); ++i) {
      if (std::ranges::count(absl::MakeSpan(sources_).first(index), i, &Source::stored) == 0)
        Add(file_->footer().columns[i], {.stored = i});
    }
    for (const Path& folder : folders) AddPartition(folder.native());
    group_starts_.resize(footer_.row_groups.size());
    std::exclusive_scan(footer_.row_groups.begin(), footer_.row_groups.end(), group_starts_.begin(),
                        int64_t{0});
  }

  const ParquetFooter& footer() const override { return footer_; }

  absl::Status StartRowGroup(int group, absl::Span<const int> columns, int batch_rows) override {
    std::vector<int> stored;
    for (const int column : columns) {
      if (sources_[column].stored >= 0) stored.push_back(sources_[column].stored);
    }
    run_start_ = run_end_ = group_starts_[group];
    return file_->StartRowGroup(group, stored, batch_rows);
  }

  absl::StatusOr<int> NextRun(int most) override {
    ASSIGN_OR_RETURN(const int rows, file_->NextRun(most));
    run_start_ = std::exchange(run_end_, run_end_ + rows);
    return rows;
  }

  void ReadNumbers(int column, int first, absl::Span<double> numbers) override {
    const Source& source = sources_[column];
    if (source.stored >= 0) return file_->ReadNumbers(source.stored, first, numbers);
    for (int i = 0; i < std::ssize(numbers); ++i)
      numbers[i] = static_cast<double>(IndexAt(source, first + i));
  }

  TextCells ReadTexts(int column, int first, int count) override {
    Source& source = sources_[column];
    if (source.stored >= 0) return file_->ReadTexts(source.stored, first, count);
    source.codes.assign(count, 0);
    if (source.step != 0) {
      std::iota(source.codes.begin(), source.codes.end(), 0);
      source.texts.clear();
      for (int i = 0; i < count; ++i) source.texts.push_back(TextAt(column, first + i));
    }
    source.views.assign(source.texts.begin(), source.texts.end());
    return {source.codes, source.views};
  }

  std::string TextAt(int column, int row) override {
    const Source& source = sources_[column];
    if (source.stored >= 0) return file_->TextAt(source.stored, row);
    return source.step != 0 ? absl::StrCat(IndexAt(source, row)) : source.texts[0];
  }

  std::string JsonAt(int row) override { return file_->JsonAt(row); }

 private:
  // One of the file's own columns; or an index that counts from `start` by `step`; or one text.
  struct Source {
    int stored = -1;
    int64_t start = 0;
    int64_t step = 0;
    std::vector<std::string> texts;
    std::vector<std::string_view> views;
    std::vector<int32_t> codes;
  };

  int64_t IndexAt(const Source& source, int row) const {
    return static_cast<int64_t>(source.start +
                                static_cast<uint64_t>(source.step) * (run_start_ + row));
  }

  void Add(ParquetColumn column, Source source) {
    footer_.columns.push_back(std::move(column));
    sources_.push_back(std::move(source));
  }

  static int PlaceOf(const ParquetFooter& footer, const std::string& name) {
    const auto found = std::ranges::find(footer.columns, name, &ParquetColumn::name);
    return found == footer.columns.end() ? -1 : static_cast<int>(found - footer.columns.begin());
  }

  // pandas lists the names of the columns that hold its index, or describes a range of numbers.
  void AddIndex() {
    nlohmann::json pandas = nlohmann::json::parse(footer_.pandas, nullptr, false);
    if (!pandas.is_object() || !pandas["index_columns"].is_array()) return;
    const int64_t rows = std::reduce(footer_.row_groups.begin(), footer_.row_groups.end());
    for (nlohmann::json& index : pandas["index_columns"]) {
      const nlohmann::json& name = index.is_object() ? index["name"] : index;
      if (!name.is_string() || PlaceOf(footer_, name) >= 0) continue;
      const int stored = PlaceOf(file_->footer(), name);
      if (index.is_string() && stored >= 0)
        Add(file_->footer().columns[stored], {.stored = stored});
      const auto is_whole = [&](const char* key) { return index[key].is_number_integer(); };
      if (stored >= 0 || !index.is_object() ||
          !std::ranges::all_of(std::array{"start", "stop", "step"}, is_whole)) {
        continue;
      }
      // A tool that has copied some of the rows may have copied the description too.
      const double span = index["stop"].get<double>() - index["start"].get<double>();
      if (std::ceil(span / index["step"].get<double>()) == static_cast<double>(rows)) {
        Add({name, ParquetColumn::Type::kInteger, false, "int64"},
            {.start = index["start"], .step = index["step"]});
      }
    }
  }

  void AddPartition(std::string_view folder) {
    const size_t equals = folder.find('=');
    if (equals == 0 || equals == std::string_view::npos) return;
    const std::string name = Unescaped(folder.substr(0, equals));
    const std::string value = Unescaped(folder.substr(equals + 1));
    if (PlaceOf(footer_, name) >= 0) return;
    Add({name, ParquetColumn::Type::kText, false, "string"},
        {.texts = {value == "__HIVE_DEFAULT_PARTITION__" ? "" : value}});
  }

  const std::unique_ptr<ParquetFile> file_;
  ParquetFooter footer_;
  // By column.
  std::vector<Source> sources_;
  // In rows from the file's start.
  std::vector<int64_t> group_starts_;
  int64_t run_start_ = 0;
  int64_t run_end_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ParquetFile>> OpenParquetTable(const Path& file, const Path& base) {
  ASSIGN_OR_RETURN(std::unique_ptr<ParquetFile> stored, ParquetFile::Open(file));
  return std::make_unique<ParquetTable>(
      std::move(stored), file.lexically_relative(base.empty() ? "." : base).parent_path());
}

}  // namespace tandem
