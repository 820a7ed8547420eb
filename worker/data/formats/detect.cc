#include "worker/data/formats/detect.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/config/language_model.h"
#include "common/placement/plan.h"
#include "worker/data/formats/array_file.h"
#include "worker/data/formats/csv_layout.h"
#include "worker/data/formats/json_lines.h"
#include "worker/data/formats/line_reader.h"
#include "worker/data/formats/readers.h"
#include "worker/data/images/read_picture.h"
#include "worker/data/parquet/parquet_folder.h"

namespace tandem {
namespace {

absl::StatusOr<DataConfig::Format> DetectText(const Path& path, const std::string& extension,
                                              const DataConfig& config, Wanted wanted) {
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson" ||
      LooksLikeJson(path, config.encoding())) {
    return DataConfig::JSON_LINES;
  }
  if (wanted == Wanted::kTokens) return DataConfig::TEXT;
  const bool table = extension == ".csv" || extension == ".tsv";
  // A job that names a label, or has no table, reads Criteo's file as any other.
  const bool criteo =
      (wanted == Wanted::kKeys || wanted == Wanted::kAnything) && !config.has_label();
  if (wanted == Wanted::kRatings) return DataConfig::RATINGS;
  if (wanted == Wanted::kClicks || (table && !criteo)) return DataConfig::CSV;
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(path, config.encoding()));
  // Comments and rows with no features may come first.
  for (std::string_view line; lines.number() < 100 && lines.Next(line);) {
    if (criteo && LooksLikeCriteo(line)) return DataConfig::CRITEO;
    if (!table && LooksLikeLibsvm(line)) return DataConfig::LIBSVM;
  }
  if (table || wanted != Wanted::kAnything) return DataConfig::CSV;
  // Doubt about its header or its decimal mark does not make a table a text.
  DataConfig plain = config;
  plain.set_header(false);
  plain.set_decimal(".");
  const absl::StatusOr<CsvLayout> layout = SniffCsv(path, plain, TableRules(), nullptr);
  return layout.ok() && layout->table.width() > 1 && layout->regularity >= 0.7 ? DataConfig::CSV
                                                                               : DataConfig::TEXT;
}

}  // namespace

Wanted WantedBy(const ModelConfig& model) {
  if (IsLanguageModel(model)) return Wanted::kTokens;
  if (model.has_matrix_factorization()) return Wanted::kRatings;
  if (model.has_ranking()) return Wanted::kClicks;
  return HasTable(model) ? Wanted::kKeys : Wanted::kRows;
}

// A CSV file may start with the same four letters, but has no null bytes.
bool IsParquet(const Path& path) {
  if (HasParquetExtension(path)) return !std::filesystem::is_directory(path);
  const std::string head = ReadHead(path).value_or("");
  return (head.starts_with("PAR1") || head.starts_with("PARE")) && absl::StrContains(head, '\0');
}

absl::StatusOr<DataConfig::Format> DetectFormat(const Path& path, const DataConfig& config,
                                                Wanted wanted) {
  if (config.format() != DataConfig::DETECT) return config.format();
  if (std::filesystem::is_directory(path)) return DataConfig::IMAGES;
  ASSIGN_OR_RETURN(const std::string head, ReadHead(path));
  if (head.empty()) return Invalid(path.string(), " is empty");
  if (IsParquet(path))
    return wanted == Wanted::kRatings ? DataConfig::RATINGS : DataConfig::PARQUET;
  if (head.starts_with("PK\x03\x04"))
    return Invalid(path.string(), " is a zip, .xlsx or .npz file; unpack it, or save it as CSV");
  const std::string extension =
      absl::AsciiStrToLower((path.extension() == ".gz" ? path.stem() : path).extension().string());
  const bool ids =
      wanted == Wanted::kTokens || (wanted == Wanted::kAnything && config.has_token_bits());
  if (LooksLikeNpy(head)) return ids ? DataConfig::TOKENS : DataConfig::NPY;
  if (LooksLikePicture(head)) return DataConfig::IMAGES;
  if (extension == ".bin") {
    const bool images = !ids && (wanted != Wanted::kAnything || CifarLabelBytes(head).has_value());
    return images ? DataConfig::CIFAR : DataConfig::TOKENS;
  }
  if (ids && config.has_token_bits() && !config.has_encoding() && absl::StrContains(head, '\0'))
    return DataConfig::TOKENS;
  if (LooksLikeIdx(head)) return DataConfig::IDX;
  return DetectText(path, extension, config, wanted);
}

}  // namespace tandem
