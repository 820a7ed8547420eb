#include "server/coordinator/table/table_checks.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {

absl::Status CheckTableLimit(const Job& job, const Entries& shards) {
  if (!HasTable(job.model()) || job.table().memory_mb() > 0) return absl::OkStatus();
  for (const MemberRegistry::Entry* shard : shards) {
    if (const int64_t limit = shard->member.memory_limit_bytes(); limit > 0) {
      return Invalid("shard ", shard->member.name(), " has a limit of ", limit >> 20,
                     " MiB, so a job with a table must set table.memory_mb");
    }
  }
  return absl::OkStatus();
}

void ReviewFullTable(JobRun& run) {
  AttemptState& state = run.state();
  for (int rank = 0; rank < run.plan().owners_size() && !state.table_was_full; ++rank) {
    const TableStatus& table = state.members.ShardReport(rank).shard().table();
    if (table.evicted() == 0 && table.refused() == 0) continue;
    state.table_was_full = true;
    if (run.job().table().when_full() == TableConfig::FAIL) {
      return run.EndAfterCheckpoint(
          JobStatus::FAILED,
          absl::StrCat("the table is at its memory limit on shard ", run.plan().owners(rank).name(),
                       ", with ", table.rows(),
                       " rows; resume the job with more shards or a higher table.memory_mb, or set "
                       "table.when_full to EVICT or REFUSE, which leave keys out"));
    }
    run.Warn(absl::StrCat(
        "the table is at its memory limit on shard ", run.plan().owners(rank).name(), ", with ",
        table.rows(),
        table.evicted() > 0 ? " rows, so rows are evicted" : " rows, so new keys are refused",
        "; see table.memory_mb, or use more shards"));
  }
}

}  // namespace tandem
