#include "worker/data/scan_files.h"

#include <glob.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/base/status.h"
#include "kernels/ops/portable.h"
#include "worker/data/formats/column_builder.h"
#include "worker/data/formats/readers.h"
#include "xxhash.h"

namespace tandem {
namespace {

absl::Status Read(const ScanRequest& request, Scan& scan) {
  switch (scan.format) {
    case DataConfig::CIFAR:
      return ReadCifar(request, scan);
    case DataConfig::IMAGES:
      return ReadImages(request, scan);
    case DataConfig::LIBSVM:
      return ReadLibsvm(request, scan);
    case DataConfig::CSV:
    case DataConfig::RATINGS:
      return ReadCsv(request, scan);
    case DataConfig::CRITEO:
      return ReadCriteo(request, scan);
    case DataConfig::TEXT:
      return ReadText(request, scan);
    case DataConfig::TOKENS:
      return ReadTokenIds(request, scan);
    default:
      return ReadArrays(request, scan);
  }
}

// A glob can lead out of the roots, so its error must not tell what lies there.
absl::StatusOr<std::vector<Path>> ExpandWithin(const Path& pattern, const Roots& roots) {
  RETURN_IF_ERROR(roots.Check(pattern));
  absl::StatusOr<std::vector<Path>> files = Expand(pattern);
  const auto allowed = [&](const Path& file) { return roots.Check(file).ok(); };
  if (roots.allow_all() || (files.ok() && std::ranges::all_of(*files, allowed))) return files;
  return absl::PermissionDeniedError(
      pattern.string() + " matches no file, or one that lies outside what this daemon allows");
}

template <typename Values>
uint64_t Hash(const Values& values, uint64_t seed) {
  return XXH3_64bits_withSeed(values.data(), values.size() * sizeof(values[0]), seed);
}

}  // namespace

absl::StatusOr<std::vector<Path>> Expand(const Path& pattern) {
  if (Exists(pattern) || pattern.string().find_first_of("*?[") == std::string::npos) {
    return std::vector{pattern};
  }
  glob_t found{};
  const absl::Cleanup release = [&found] { globfree(&found); };
  if (glob(pattern.c_str(), 0, nullptr, &found) != 0) {
    return absl::NotFoundError("no file matches " + pattern.string());
  }
  return std::vector<Path>(found.gl_pathv, found.gl_pathv + found.gl_pathc);
}

absl::StatusOr<std::shared_ptr<const Scan>> ScanFiles(const Path& examples, const Path& labels,
                                                      const ScanOptions& options) {
  ScanRequest request{.config = options.config,
                      .known = options.known,
                      .needs_labels = options.needs_labels,
                      .labels_may_be_empty = options.labels_may_be_empty,
                      .roots = options.roots};
  ASSIGN_OR_RETURN(request.files, ExpandWithin(examples, options.roots));
  for (const Path& file : request.files) {
    if (std::error_code ignored; std::filesystem::is_other(file, ignored)) {
      return Invalid(file.string(),
                     " is a pipe or a device, and data is read more than once; save it to a file");
    }
  }
  if (!labels.empty()) {
    ASSIGN_OR_RETURN(request.label_files, ExpandWithin(labels, options.roots));
  }
  auto scan =
      std::make_shared<Scan>(size_t{1} * options.config.memory_mb() << 20, options.cancelled);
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
                   scan->format == DataConfig::RATINGS;
  if (scan->format == DataConfig::RATINGS && request.config.task() == DataConfig::AUTO)
    request.config.set_task(DataConfig::REGRESSION);
  if (options.wanted == Wanted::kTokens && scan->format != DataConfig::TEXT &&
      scan->format != DataConfig::TOKENS) {
    return Invalid(examples.string(), " is ", DataConfig::Format_Name(scan->format),
                   ", and a GPT needs text or a .bin file of 16-bit ids");
  }
  RETURN_IF_ERROR(Read(request, *scan));
  if (scan->rows() == 0 && scan->tokens() == 0) return Invalid(examples.string(), " has no rows");
  return scan;
}

absl::StatusOr<uint64_t> Digest(const Scan& scan) {
  const Schema& schema = scan.schema;
  uint64_t hash = Hash(schema.alphabet(), Hash(scan.origins, 0));
  if (schema.kind() == Schema::TOKENS) {
    std::vector<uint16_t> tokens;
    for (int64_t first = 0; first < scan.tokens(); first += std::ssize(tokens)) {
      tokens.resize(std::min<int64_t>(scan.tokens() - first, 1 << 16));
      RETURN_IF_ERROR(scan.ReadTokens(first, absl::MakeSpan(tokens)));
      hash = Hash(tokens, hash);
    }
    return hash;
  }

  for (const Column& column : schema.columns()) {
    for (const std::string& value : column.values()) hash = Hash(value, hash);
  }
  std::vector<double> classes;
  for (const std::string& value : schema.label().values()) {
    if (schema.label().numeric()) {
      classes.push_back(ParseNumber(value).value_or(0));
    } else {
      hash = Hash(value, hash);
    }
  }
  std::ranges::sort(classes);
  RETURN_IF_ERROR(scan.ForEachRow([&](double label, absl::Span<uint8_t> row) {
    if (!classes.empty() && !std::isnan(label))
      label = static_cast<double>(std::ranges::lower_bound(classes, label) - classes.begin());
    for (size_t at = 0; schema.index_base() != 0 && at < row.size(); at += sizeof(Entry)) {
      ops::Store(&row[at], ops::Load<uint32_t>(&row[at]) - 1);
    }
    hash = Hash(row, hash ^ std::bit_cast<uint64_t>(label));
  }));
  return hash;
}

}  // namespace tandem
