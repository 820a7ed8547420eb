// The ParquetFile that libtandem_parquet.so exports.

#include <algorithm>
#include <exception>
#include <ranges>
#include <utility>

#include "absl/strings/escaping.h"
#include "arrow/array.h"
#include "arrow/buffer.h"
#include "arrow/extension_type.h"
#include "arrow/io/file.h"
#include "arrow/record_batch.h"
#include "arrow/util/byte_size.h"
#include "arrow/util/int_util.h"
#include "arrow/util/key_value_metadata.h"
#include "common/base/status.h"
#include "parquet/arrow/reader.h"
#include "parquet/arrow/schema.h"
#include "parquet/exception.h"
#include "parquet/file_reader.h"
#include "parquet/metadata.h"
#include "worker/data/parquet/arrow/arrow_cells.h"
#include "worker/data/parquet/arrow/limited_pool.h"
#include "worker/data/parquet/parquet_file.h"
#include "xxhash.h"

namespace tandem::parquet_plugin {
namespace {

// What may be decoded at once, and how much more for each column, which has a page of its own.
constexpr int64_t kMemoryAtOnce = int64_t{1} << 30;
constexpr int64_t kMemoryForColumn = 4 << 20;
// A batch has as many rows as take about this much.
constexpr double kBatchBytes = 16 << 20;
constexpr int kDeepestColumn = 64;

std::string Printable(std::string_view text) {
  return absl::Utf8SafeCEscape(text.substr(0, std::min<size_t>(text.find('\n'), 200)));
}

// What a column chunk takes once it is decoded, as far as the footer tells.
double DecodedBytes(const parquet::ColumnChunkMetaData& chunk) {
  return std::max({static_cast<double>(chunk.total_uncompressed_size()),
                   8 * static_cast<double>(chunk.num_values()), 0.0});
}

// Whether all of the chunk's strings are in its dictionary. If not, Arrow would add the others.
bool IsDictionaryOfStrings(const parquet::ColumnChunkMetaData& chunk) {
  const auto is_coded = [](parquet::Encoding::type encoding) {
    return encoding == parquet::Encoding::RLE_DICTIONARY ||
           encoding == parquet::Encoding::PLAIN_DICTIONARY;
  };
  return chunk.type() == parquet::Type::BYTE_ARRAY &&
         std::ranges::any_of(chunk.encodings(), is_coded) &&
         std::ranges::all_of(chunk.encoding_stats(), [&](const parquet::PageEncodingStats& pages) {
           return pages.page_type == parquet::PageType::DICTIONARY_PAGE || is_coded(pages.encoding);
         });
}

// Neither Arrow's reader nor Validate checks that a dictionary has the entries that a page names.
arrow::Status CheckDictionaryIndices(const std::shared_ptr<arrow::ArrayData>& data) {
  if (data->type->id() == arrow::Type::EXTENSION)
    return CheckDictionaryIndices(arrow::ExtensionArray(data).storage()->data());
  if (data->type->id() == arrow::Type::DICTIONARY) {
    const arrow::DictionaryArray coded(data);
    return arrow::internal::CheckIndexBounds(*coded.indices()->data(), data->dictionary->length);
  }
  for (const auto& child : data->child_data) ARROW_RETURN_NOT_OK(CheckDictionaryIndices(child));
  return arrow::Status::OK();
}

// Returns false if the field is nested too deeply.
bool ListLeaves(const parquet::arrow::SchemaField& field, int depth, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  return depth <= kDeepestColumn && std::ranges::all_of(field.children, [&](const auto& child) {
           return ListLeaves(child, depth + 1, leaves);
         });
}

class ArrowFile final : public ParquetFile {
 public:
  explicit ArrowFile(Path path) : path_(std::move(path)) {}

  absl::Status ReadFooter() {
    const auto opened = arrow::io::ReadableFile::Open(path_.string(), &pool_);
    if (!opened.ok())
      return Invalid("cannot read ", path_.string(), ": ", opened.status().message());
    source_ = *opened;
    const int64_t size = source_->GetSize().ValueOr(0);
    most_expanded_ = std::max(kExpandedBytes, kExpansionFactor * size);
    RETURN_IF_ERROR(CheckEnds(size));
    return Guarded(-1, [&] {
      MakeReader({});
      const uint32_t footer_size = metadata_->size();
      PARQUET_ASSIGN_OR_THROW(const auto footer,
                              source_->ReadAt(size - 8 - footer_size, footer_size));
      footer_.hash = XXH3_64bits(footer->data(), footer->size());
      if (const auto& pairs = metadata_->key_value_metadata())
        footer_.pandas = pairs->Get("pandas").ValueOr("");
      RETURN_IF_ERROR(ListColumns());
      return ListRowGroups();
    });
  }

  const ParquetFooter& footer() const override { return footer_; }

  absl::Status StartRowGroup(int group, absl::Span<const int> columns, int batch_rows) override {
    if (group <= std::exchange(group_, group)) expanded_ = 0;
    for (const int column : reading_) {
      cursors_[column].batches.reset();
      cursors_[column].array.reset();
    }
    reading_.assign(columns.begin(), columns.end());
    rows_left_ = footer_.row_groups[group];
    run_ = 0;
    pool_.set_limit(kMemoryAtOnce + kMemoryForColumn * std::ssize(columns));
    RETURN_IF_ERROR(Guarded(-1, [&] {
      PrepareReader(batch_rows);
      return absl::OkStatus();
    }));
    for (const int column : reading_) {
      RETURN_IF_ERROR(Guarded(column, [&] {
        Cursor& cursor = cursors_[column];
        PARQUET_ASSIGN_OR_THROW(cursor.batches,
                                reader_->GetRecordBatchReader({group}, cursor.leaves));
        return absl::OkStatus();
      }));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int> NextRun(int most) override {
    const int last_run = std::exchange(run_, static_cast<int>(std::min<int64_t>(most, rows_left_)));
    if (run_ == 0) return 0;
    for (const int column : reading_) {
      Cursor& cursor = cursors_[column];
      cursor.at += last_run;
      while (cursor.array == nullptr || cursor.at == cursor.array->length())
        RETURN_IF_ERROR(Guarded(column, [&] { return NextBatch(column); }));
      run_ = static_cast<int>(std::min<int64_t>(run_, cursor.array->length() - cursor.at));
    }
    rows_left_ -= run_;
    return run_;
  }

  void ReadNumbers(int column, int first, absl::Span<double> numbers) override {
    ConvertNumbers(*cursors_[column].array, cursors_[column].at + first, numbers);
  }

  TextCells ReadTexts(int column, int first, int count) override {
    Cursor& cursor = cursors_[column];
    return cursor.texts.Convert(*cursor.array, cursor.at + first, count);
  }

  std::string TextAt(int column, int row) override {
    std::string text;
    AppendText(*cursors_[column].array, cursors_[column].at + row, text);
    return text;
  }

  std::string JsonAt(int row) override {
    std::string object = "{";
    for (const int column : reading_) {
      AppendMember(footer_.columns[column].name, *cursors_[column].array, cursors_[column].at + row,
                   object);
    }
    return object + "}";
  }

 private:
  // Each column has a reader of its own, so that an error is known to be that column's.
  struct Cursor {
    // The file's columns of plain values that make up this one.
    std::vector<int> leaves;
    std::unique_ptr<arrow::RecordBatchReader> batches;
    std::shared_ptr<arrow::Array> array;
    // Where the run starts in `array`.
    int64_t at = 0;
    TextConverter texts;
  };

  // `column` may be -1, for the footer.
  template <typename... Parts>
  absl::Status Error(int column, const Parts&... parts) const {
    if (column < 0) return Invalid(path_.string(), ": its footer ", parts...);
    return Invalid(path_.string(), ": column \"", Printable(footer_.columns[column].name), "\" ",
                   group_ < 0 ? "" : absl::StrCat("of row group ", group_ + 1, " "), parts...);
  }

  // Arrow's reader reports some faults by exceptions.
  absl::Status Guarded(int column, absl::FunctionRef<absl::Status()> step) {
    try {
      return step();
    } catch (const std::exception& error) {
      if (pool_.exceeded()) {
        return Error(column, "expands beyond the limit of ", pool_.limit() >> 20,
                     " MiB at once; write the file with smaller pages and row groups");
      }
      return Error(column, "is damaged, or of a kind that cannot be read (",
                   Printable(error.what()), "); write or copy the file again");
    }
  }

  absl::Status TooLarge(int column) const {
    return Error(column, "takes the file beyond the limit of ", most_expanded_ >> 20,
                 " MiB, since a file may expand to ", kExpandedBytes >> 30, " GiB or to ",
                 kExpansionFactor, " times its size; if the data is right, split the file");
  }

  absl::Status CheckEnds(int64_t size) const {
    const auto magic = [&](int64_t at) {
      const auto bytes = source_->ReadAt(std::max<int64_t>(at, 0), 4);
      return bytes.ok() ? (*bytes)->ToString() : "";
    };
    const std::string start = magic(0);
    const std::string name = path_.string();
    if (size == 0) return Invalid(name, " is empty");
    if (start == "PARE") return Invalid(name, " is encrypted; write it again without encryption");
    if (start.starts_with("\x1f\x8b"))
      return Invalid(name, " is compressed as a whole, which Parquet cannot be; run gunzip on it");
    if (start != "PAR1") return Invalid(name, " is not Parquet, since it does not start with PAR1");
    if (size >= 12 && magic(size - 4) == "PAR1") return absl::OkStatus();
    return Invalid(name, " is cut short or still being written: it ends after ", size,
                   " bytes with no Parquet footer; write or copy the file again");
  }

  void MakeReader(std::vector<int> dictionaries) {
    parquet::ReaderProperties file(&pool_);
    // Otherwise a column's whole chunk is read at once.
    file.enable_buffered_stream();
    file.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties arrays(/*use_threads=*/false);
    arrays.set_pre_buffer(false);
    // Nanoseconds reach only from 1677 to 2262.
    arrays.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
    for (const int leaf : dictionaries) arrays.set_read_dictionary(leaf, true);
    auto pages = parquet::ParquetFileReader::Open(source_, file, metadata_);
    metadata_ = pages->metadata();
    PARQUET_ASSIGN_OR_THROW(reader_,
                            parquet::arrow::FileReader::Make(&pool_, std::move(pages), arrays));
    dictionaries_ = std::move(dictionaries);
  }

  absl::Status ListColumns() {
    for (const parquet::arrow::SchemaField& field : reader_->manifest().schema_fields) {
      footer_.columns.push_back(DescribeField(*field.field));
      if (!ListLeaves(field, 1, cursors_.emplace_back().leaves)) {
        return Error(static_cast<int>(cursors_.size()) - 1, "is nested beyond the limit of ",
                     kDeepestColumn, " levels");
      }
    }
    return absl::OkStatus();
  }

  absl::Status ListRowGroups() {
    double expanded = 0;
    double rows = 0;
    for (int group = 0; group < metadata_->num_row_groups(); ++group) {
      const auto chunks = metadata_->RowGroup(group);
      if (chunks->num_rows() < 0 || chunks->num_columns() != metadata_->num_columns())
        throw parquet::ParquetException("a row group has the wrong number of rows or columns");
      footer_.row_groups.push_back(chunks->num_rows());
      rows += static_cast<double>(chunks->num_rows());
      for (int column = 0; column < std::ssize(cursors_); ++column) {
        for (const int leaf : cursors_[column].leaves) {
          const auto chunk = chunks->ColumnChunk(leaf);
          if (chunk->num_values() < chunks->num_rows())
            return Error(column, "has fewer values than the file has rows; the file is damaged");
          expanded += DecodedBytes(*chunk);
        }
        if (expanded > static_cast<double>(most_expanded_)) return TooLarge(column);
      }
    }
    if (rows != static_cast<double>(metadata_->num_rows()))
      throw parquet::ParquetException("its row groups do not add up to its rows");
    return absl::OkStatus();
  }

  void PrepareReader(int batch_rows) {
    const auto chunks = metadata_->RowGroup(group_);
    std::vector<int> dictionaries;
    double bytes = 1;
    for (const int column : reading_) {
      for (const int leaf : cursors_[column].leaves) {
        const auto chunk = chunks->ColumnChunk(leaf);
        bytes += DecodedBytes(*chunk);
        if (footer_.columns[column].type == ParquetColumn::Type::kText &&
            IsDictionaryOfStrings(*chunk)) {
          dictionaries.push_back(leaf);
        }
      }
    }
    if (dictionaries != dictionaries_) MakeReader(std::move(dictionaries));
    reader_->set_batch_size(static_cast<int64_t>(
        std::clamp<double>(kBatchBytes / bytes * static_cast<double>(rows_left_), 1, batch_rows)));
  }

  absl::Status NextBatch(int column) {
    Cursor& cursor = cursors_[column];
    cursor.array.reset();
    std::shared_ptr<arrow::RecordBatch> batch;
    PARQUET_THROW_NOT_OK(cursor.batches->ReadNext(&batch));
    if (batch == nullptr) throw parquet::ParquetException("it ends before the row group does");
    PARQUET_THROW_NOT_OK(batch->Validate());
    PARQUET_THROW_NOT_OK(CheckDictionaryIndices(batch->column_data(0)));
    cursor.array = batch->column(0);
    cursor.at = 0;
    expanded_ += ExpandedBytes(*cursor.array);
    return expanded_ > most_expanded_ ? TooLarge(column) : absl::OkStatus();
  }

  // A long string that is repeated takes little room in the file, and the footer does not show it.
  static int64_t ExpandedBytes(const arrow::Array& array) {
    if (array.type_id() != arrow::Type::DICTIONARY) return arrow::util::TotalBufferSize(array);
    const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
    if (coded.dictionary()->type_id() != arrow::Type::STRING) return 0;
    const auto& strings = static_cast<const arrow::StringArray&>(*coded.dictionary());
    constexpr int kLongString = 256;
    if (std::ranges::none_of(std::views::iota(int64_t{0}, strings.length()),
                             [&](int64_t i) { return strings.value_length(i) > kLongString; })) {
      return 0;
    }
    int64_t bytes = 0;
    for (int64_t i = 0; i < coded.length(); ++i)
      bytes += coded.IsNull(i) ? 0 : strings.value_length(coded.GetValueIndex(i));
    return bytes;
  }

  const Path path_;
  LimitedPool pool_{kMemoryAtOnce};
  std::shared_ptr<arrow::io::ReadableFile> source_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  // The leaves that `reader_` reads as dictionaries.
  std::vector<int> dictionaries_;
  ParquetFooter footer_;
  std::vector<Cursor> cursors_;
  int64_t most_expanded_ = 0;
  // In this pass over the row groups.
  int64_t expanded_ = 0;

  int group_ = -1;
  std::vector<int> reading_;
  // The rows in the run, and those of the group that follow it.
  int run_ = 0;
  int64_t rows_left_ = 0;
};

absl::StatusOr<std::unique_ptr<ParquetFile>> Open(const Path& path) {
  auto file = std::make_unique<ArrowFile>(path);
  RETURN_IF_ERROR(file->ReadFooter());
  return file;
}

}  // namespace
}  // namespace tandem::parquet_plugin

extern "C" const tandem::ParquetPlugin tandem_parquet_plugin{&tandem::parquet_plugin::Open};
