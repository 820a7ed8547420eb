#include "tools/ctl/stored_run.h"

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <system_error>

#include "common/checkpoint/checkpoint.h"
#include "common/schema/reading_rules.h"
#include "proto/record.pb.h"

namespace tandem {
namespace {

// The names of jobs and of checkpoints start with a number that rises.
std::multimap<int64_t, Path, std::greater<>> NewestFirst(const Path& folder) {
  std::multimap<int64_t, Path, std::greater<>> entries;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored))
    entries.emplace(std::strtoll(entry.path().filename().c_str(), nullptr, 10), entry.path());
  return entries;
}

}  // namespace

std::optional<StoredRun> StoredRun::Find(const Path& dir) {
  const auto jobs = NewestFirst(dir / "state" / "jobs");
  if (jobs.empty()) return std::nullopt;
  const Path& job = jobs.begin()->second;
  JobRecord record;
  if (!record.ParseFromString(ReadFile(job / "record.pb").value_or(""))) return std::nullopt;
  for (const auto& checkpoint : NewestFirst(job / "checkpoints")) {
    const absl::StatusOr<CheckpointReader> reader = CheckpointReader::Open(
        [&](const std::string& name) { return ReadFile(checkpoint.second / name); });
    if (!reader.ok()) continue;
    return StoredRun{ReadingRulesOf(reader->manifest().schema()),
                     record.status().state() == JobStatus::SUCCEEDED};
  }
  return std::nullopt;
}

}  // namespace tandem
