#include "worker/data/parquet/parquet_folder.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"

namespace tandem {
namespace {

// These keep the files of deleted and replaced rows, and only their log says which.
bool IsTableLog(std::string_view name) {
  return absl::StrContains(name, "_delta_log/") || name.ends_with(".metadata.json");
}

// "train", "test" or "validation" if a word of the path says so, or nothing.
std::string SplitNamedBy(const std::string& name) {
  const std::string lower = absl::AsciiStrToLower(name);
  for (const std::string_view step : absl::StrSplit(lower, '/')) {
    // In "group=test" the word is a value of a column.
    if (absl::StrContains(step, '=') && !step.starts_with("split=")) continue;
    for (const std::string_view word : absl::StrSplit(step, absl::ByAnyChar("-_.="))) {
      if (word == "train" || word == "test") return std::string(word);
      if (word == "val" || word == "valid" || word == "validation") return "validation";
    }
  }
  return "";
}

}  // namespace

bool HasParquetExtension(const Path& file) {
  const std::string extension = absl::AsciiStrToLower(file.extension().string());
  return extension == ".parquet" || extension == ".parq" || extension == ".pq";
}

// pandas' manual has df.parquet.gzip. Hive and Athena give their files no extension: 000000_0,
// 20250114_093000_00001_abcde.
bool IsNamedAsParquet(const Path& file) {
  const std::string name = file.filename();
  return HasParquetExtension(file) || name.ends_with(".parquet.gzip") ||
         (!file.has_extension() && absl::ascii_isdigit(name[0]) && absl::StrContains(name, '_'));
}

bool IsBookkeeping(std::string_view name) {
  return name.starts_with('.') || (name.starts_with('_') && !absl::StrContains(name, '='));
}

absl::StatusOr<std::vector<std::string>> ChooseParquetFiles(std::vector<std::string> names) {
  const bool has_log = std::ranges::any_of(names, IsTableLog);
  std::erase_if(names, [](const std::string& name) {
    const std::vector<std::string_view> steps = absl::StrSplit(name, '/');
    return !IsNamedAsParquet(name) || std::ranges::any_of(steps, IsBookkeeping);
  });
  if (has_log && !names.empty()) {
    return Invalid(
        "it is a Delta Lake or Iceberg table, whose files may hold rows that were deleted; export "
        "the table as plain Parquet");
  }
  std::ranges::sort(names);
  std::map<std::string, std::string> splits;
  for (const std::string& name : names) splits.emplace(SplitNamedBy(name), name);
  splits.erase("");
  if (splits.size() > 1) {
    return Invalid("it holds both ", splits.begin()->second, " and ", splits.rbegin()->second,
                   ", which seem to be different splits of the data; give a glob of one of them");
  }
  return names;
}

}  // namespace tandem
