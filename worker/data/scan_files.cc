#include "worker/data/scan_files.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "common/base/status.h"
#include "common/schema/categories.h"
#include "common/schema/reading_rules.h"
#include "kernels/ops/portable.h"
#include "worker/data/formats/column_builder.h"
#include "worker/data/formats/documents.h"
#include "worker/data/formats/objects.h"
#include "worker/data/formats/readers.h"
#include "xxhash.h"

namespace tandem {
namespace {

absl::Status ReadTexts(const ScanRequest& request, Scan& scan) {
  return request.encoder != nullptr ? ReadDocuments(request, scan) : ReadText(request, scan);
}

absl::Status Read(const ScanRequest& request, Wanted wanted, Scan& scan) {
  switch (scan.format) {
    case DataConfig::CIFAR:
      return ReadCifar(request, scan);
    case DataConfig::IMAGES:
      return ReadImages(request, scan);
    case DataConfig::LIBSVM:
      return ReadLibsvm(request, scan);
    case DataConfig::CSV:
      return ReadCsv(request, scan);
    case DataConfig::RATINGS:
      return IsParquet(request.files[0]) ? ReadParquet(request, scan) : ReadCsv(request, scan);
    case DataConfig::PARQUET:
      return wanted == Wanted::kTokens || (wanted == Wanted::kAnything &&
                                           ParquetHoldsDocuments(request.files[0], request.config))
                 ? ReadTexts(request, scan)
                 : ReadParquet(request, scan);
    case DataConfig::CRITEO:
      return ReadCriteo(request, scan);
    case DataConfig::TEXT:
    case DataConfig::JSON_LINES:
      return ReadTexts(request, scan);
    case DataConfig::TOKENS:
      return ReadTokenIds(request, scan);
    default:
      return ReadArrays(request, scan);
  }
}

// The format is detected from a glob's first file. The readers of text, tables and ids would take a
// later file of JSON or ids for more of the same.
absl::Status CheckOneFormat(const ScanRequest& request, DataConfig::Format format, Wanted wanted) {
  if (format != DataConfig::TEXT && format != DataConfig::CSV && format != DataConfig::RATINGS &&
      format != DataConfig::TOKENS) {
    return absl::OkStatus();
  }
  for (const Path& file : absl::MakeSpan(request.files).subspan(1)) {
    // The reader reports a file that cannot be read.
    const DataConfig::Format own = DetectFormat(file, request.config, wanted).value_or(format);
    if (own == DataConfig::JSON_LINES ||
        (own == DataConfig::PARQUET && format != DataConfig::RATINGS) ||
        (own == DataConfig::TOKENS) != (format == DataConfig::TOKENS)) {
      return Invalid(file.string(), " is ", DataConfig::Format_Name(own), " and ",
                     request.files[0].string(), " is ", DataConfig::Format_Name(format),
                     "; narrow the glob to files of one format");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckFormatSuits(const Path& examples, DataConfig::Format format,
                              const ScanOptions& options) {
  const bool json = format == DataConfig::JSON_LINES;
  const bool tokens = json || format == DataConfig::TEXT || format == DataConfig::TOKENS;
  if (options.wanted == Wanted::kTokens && !tokens && format != DataConfig::PARQUET) {
    return Invalid(examples.string(), " is ", DataConfig::Format_Name(format),
                   ", and a language model needs text, JSON Lines, Parquet, or token ids in a .bin "
                   "or .npy file");
  }
  if (json && options.wanted != Wanted::kTokens && options.wanted != Wanted::kAnything) {
    return Invalid(examples.string(),
                   " is JSON, which only language models read, as documents; save a table as CSV "
                   "or Parquet. If the "
                   "file is CSV, add --set data.format=CSV");
  }
  const std::string& label = options.config.label();
  if (options.known != nullptr || label.empty() || format == DataConfig::CSV ||
      format == DataConfig::RATINGS ||
      (format == DataConfig::PARQUET && options.wanted != Wanted::kTokens) ||
      (format == DataConfig::CRITEO && (label == "label" || label == "1"))) {
    return absl::OkStatus();
  }
  return Invalid("data.label is ", Quoted(label), ", but ", examples.string(), " is ",
                 DataConfig::Format_Name(format),
                 ", whose label cannot be chosen; remove data.label, or give a CSV file");
}

Schema RulesFor(const ScanOptions& options) {
  const Schema* stored = options.known != nullptr ? options.known : options.reading_rules;
  return stored != nullptr ? ReadingRulesOf(*stored) : NewestReadingRules();
}

// So that a table has one digest whether or not it was saved with an index.
std::vector<size_t> ColumnsLeftOutOfDigest(const Schema& schema) {
  std::vector<size_t> columns;
  for (int i = 0; i < schema.columns_size() && schema.table_rules().index_columns(); ++i) {
    if (schema.columns(i).kind() == Column::IGNORED) columns.push_back(i);
  }
  return columns;
}

// Closes up a row whose cells have `size` elements each. `cells` ascend.
template <typename T>
absl::Span<T> RemoveCells(const std::vector<size_t>& cells, size_t size, absl::Span<T> row) {
  if (cells.empty()) return row;
  T* end = row.data() + cells[0] * size;
  for (size_t i = 0; i < cells.size(); ++i) {
    end = std::copy(row.data() + (cells[i] + 1) * size,
                    row.data() + (i + 1 < cells.size() ? cells[i + 1] * size : row.size()), end);
  }
  return row.first(end - row.data());
}

template <typename Values>
uint64_t Hash(const Values& values, uint64_t seed) {
  return XXH3_64bits_withSeed(values.data(), values.size() * sizeof(values[0]), seed);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Scan>> ScanFiles(const Path& examples, const Path& labels,
                                                      const ScanOptions& options) {
  ScanRequest request{.config = options.config,
                      .known = options.known,
                      .needs_labels = options.needs_labels && options.wanted != Wanted::kClicks,
                      .labels_may_be_empty = options.labels_may_be_empty,
                      .roots = options.roots,
                      .encoder = options.encoder,
                      .context = options.context,
                      .clicks = options.wanted == Wanted::kClicks,
                      .keep = options.keep,
                      .keep_user = options.keep_user,
                      .rules = RulesFor(options),
                      .part = options.part,
                      .parts = options.parts,
                      .base = BaseFolder(examples)};
  auto scan =
      std::make_shared<Scan>(size_t{1} * options.config.memory_mb() << 20, options.cancelled);
  ASSIGN_OR_RETURN(request.files, ListDataFiles(examples, options.roots, scan->notes));
  for (const Path& file : request.files) {
    if (std::error_code ignored; std::filesystem::is_other(file, ignored)) {
      return Invalid(file.string(),
                     " is a pipe or a device, and data is read more than once; save it to a file");
    }
  }
  if (!labels.empty()) {
    ASSIGN_OR_RETURN(request.label_files, ListDataFiles(labels, options.roots, scan->notes));
  }
  if (options.config.format() == DataConfig::DETECT && options.known != nullptr &&
      options.known->kind() == Schema::SPARSE) {
    // Rows with no labels or no features do not show their format.
    request.config.set_format(DataConfig::LIBSVM);
  }
  if (options.config.format() == DataConfig::DETECT && options.known != nullptr &&
      IsCriteo(*options.known))
    request.config.set_format(DataConfig::CRITEO);
  ASSIGN_OR_RETURN(scan->format, DetectFormat(request.files[0], request.config, options.wanted));
  request.hashed = options.wanted == Wanted::kKeys || options.wanted == Wanted::kRatings ||
                   request.clicks || scan->format == DataConfig::RATINGS;
  if (scan->format == DataConfig::RATINGS && request.config.task() == DataConfig::AUTO)
    request.config.set_task(DataConfig::REGRESSION);
  RETURN_IF_ERROR(CheckFormatSuits(examples, scan->format, options));
  RETURN_IF_ERROR(CheckOneFormat(request, scan->format, options.wanted));
  RETURN_IF_ERROR(Read(request, options.wanted, *scan));
  if (scan->schema.pixels()) scan->schema.set_image_rules(request.rules.image_rules());
  if (scan->rows() == 0 && scan->tokens() == 0) return Invalid(examples.string(), " has no rows");
  if (request.clicks && !scan->schema.has_clicks()) {
    return Invalid(examples.string(), " is ", DataConfig::Format_Name(scan->format),
                   ", and model.ranking needs a table with a user and an item in each row");
  }
  if (scan->kept_names.size() < request.keep.size()) {
    return Invalid(examples.string(), " is ", DataConfig::Format_Name(scan->format),
                   ", which has no columns for --keep to copy");
  }
  return scan;
}

absl::StatusOr<uint64_t> Digest(const Scan& scan) {
  const Schema& schema = scan.schema;
  const std::vector<size_t> left_out = ColumnsLeftOutOfDigest(schema);
  std::vector<double> origins = scan.origins;
  origins.resize(RemoveCells(left_out, 1, absl::MakeSpan(origins)).size());
  uint64_t hash = Hash(schema.alphabet(), Hash(origins, 0));
  if (schema.kind() == Schema::TOKENS && schema.tokens() != Schema::TOKENIZER) {
    std::vector<uint16_t> tokens;
    for (int64_t first = 0; first < scan.tokens(); first += std::ssize(tokens)) {
      tokens.resize(std::min<int64_t>(scan.tokens() - first, 1 << 16));
      RETURN_IF_ERROR(scan.ReadTokens(first, absl::MakeSpan(tokens)));
      hash = Hash(tokens, hash);
    }
    return hash;
  }

  for (const Column& column : schema.columns()) {
    for (const std::string& value : column.values()) hash = Hash(CategoryKey(column, value), hash);
  }
  std::vector<double> classes;
  for (const std::string& value : schema.label().values()) {
    if (schema.label().numeric()) {
      classes.push_back(ParseNumber(value).value_or(0));
    } else {
      hash = Hash(CategoryKey(schema.label(), value), hash);
    }
  }
  std::ranges::sort(classes);
  RETURN_IF_ERROR(scan.ForEachRow([&](double label, absl::Span<uint8_t> row) {
    if (!classes.empty() && !std::isnan(label))
      label = static_cast<double>(std::ranges::lower_bound(classes, label) - classes.begin());
    for (size_t at = 0; schema.index_base() != 0 && at < row.size(); at += sizeof(Entry)) {
      ops::Store(&row[at], ops::Load<uint32_t>(&row[at]) - 1);
    }
    if (!left_out.empty())
      row = RemoveCells(left_out, schema.hashed() ? sizeof(double) : sizeof(float), row);
    hash = Hash(row, hash ^ std::bit_cast<uint64_t>(label));
  }));
  return hash;
}

}  // namespace tandem
