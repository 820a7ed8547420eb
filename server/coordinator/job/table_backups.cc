#include "server/coordinator/job/table_backups.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/coordinator/job/planned_stop.h"

namespace tandem {
namespace {

// How long no backup is placed across a link between two shards that has failed, the first time.
constexpr double kCutLinkSeconds = 60;

bool ImprovePlacement(JobRun& run) {
  BackupState& state = run.state().backups;
  std::map<uint64_t, int> served = CountPrimaries(run.plan());
  std::erase_if(state.without_room, [&](const auto& entry) {
    return served[entry.first] < entry.second ||
           std::ranges::count(run.plan().owners(), entry.first, &Plan::Owner::ticket) == 0;
  });
  RangePlacement::Limits limits{.stopping = StoppingShards(run)};
  for (const auto& [shard, ranges] : state.without_room) limits.full.insert(shard);
  limits.reaches = [&](uint64_t primary, uint64_t shard) {
    const auto cut = state.cut_links.find({primary, shard});
    return cut == state.cut_links.end() || run.term().now >= cut->second.until;
  };
  return PlacementOf(run).Improve(run.job().table().copies(), limits);
}

bool GiveUpBackupsWithoutRoom(JobRun& run, int rank) {
  const auto& dropped = run.state().members.ShardReport(rank).backups().without_room();
  const auto is_dropped = [&](const Plan::Range& /*range*/, const Plan::Range::Backup& backup) {
    return std::ranges::count(dropped, backup.id()) > 0;
  };
  if (dropped.empty() || !PlacementOf(run).RemoveBackups(is_dropped)) return false;
  const uint64_t shard = run.plan().owners(rank).ticket();
  if (run.state().backups.without_room.emplace(shard, CountPrimaries(run.plan())[shard]).second) {
    run.Warn(absl::StrCat("shard ", run.plan().owners(rank).name(),
                          " has no room for its backups of the table, so losing a shard may take "
                          "the job back to its checkpoint; add a shard, or see table.memory_mb"));
  }
  return true;
}

// A shard that is lost has outages too, so only two that the coordinator hears count.
bool GiveUpUnreachedBackups(JobRun& run, int rank) {
  AttemptState& state = run.state();
  const Plan::Owner& sender = run.plan().owners(rank);
  const TaskReport& report = state.members.ShardReport(rank);
  const double patience = run.term().member_timeout;
  if (report.generation() != run.plan().generation() ||
      run.term().now - state.backups.generation_began < patience)
    return false;
  bool any = false;
  for (const TaskReport::Outage& outage : report.backups().outages()) {
    const MemberKey member(MemberStatus::SHARD, outage.shard());
    const std::optional<int> other = state.members.RankOf(member);
    if (outage.seconds() <= patience || !other.has_value() || !run.registry().IsSteady(member))
      continue;
    const std::pair link(sender.ticket(), run.plan().owners(*other).ticket());
    if (!PlacementOf(run).RemoveBackups([&](const Plan::Range& range, const auto& backup) {
          return std::pair(range.primary(), backup.shard()) == link;
        }))
      continue;
    BackupState::CutLink& cut = state.backups.cut_links[link];
    cut.seconds = std::max(kCutLinkSeconds, 2 * cut.seconds);
    cut.until = run.term().now + cut.seconds;
    run.Warn(absl::StrCat("shard ", sender.name(), " keeps no backups of the table on shard ",
                          outage.shard(), " for now: ", outage.error()));
    any = true;
  }
  return any;
}

}  // namespace

RangePlacement PlacementOf(JobRun& run) {
  return {run.state().attempt.mutable_plan(), [&run] { return run.term().NextNumber(); }};
}

void PlaceTable(JobRun& run) {
  DealRanges(*run.state().attempt.mutable_plan());
  if (!run.plan().ranges().empty()) ImprovePlacement(run);
}

void TakeBackupReports(JobRun& run, std::vector<MemberFailure>& failures) {
  if (run.plan().ranges().empty()) return;
  std::set<uint64_t> complete;
  for (int rank = 0; rank < run.plan().owners_size(); ++rank) {
    const TaskReport::Backups& report = run.state().members.ShardReport(rank).backups();
    const Plan::Owner& owner = run.plan().owners(rank);
    const MemberKey member(MemberStatus::SHARD, owner.name());
    if (report.lacks_rows() && std::ranges::count(failures, member, &MemberFailure::member) == 0) {
      failures.push_back({member, rank, owner.incarnation(), MemberFailure::Cause::kEnded,
                          Describe(member) + " has had no room for rows that it was to take over"});
    }
    complete.insert(report.complete().begin(), report.complete().end());
  }
  for (Plan::Range& range : *run.state().attempt.mutable_plan()->mutable_ranges()) {
    for (Plan::Range::Backup& backup : *range.mutable_backups()) {
      if (backup.complete() || !complete.contains(backup.id())) continue;
      backup.set_complete(true);
      run.OnRecordChanged();
    }
  }
}

void ReviewBackups(JobRun& run) {
  if (run.plan().ranges().empty()) return;
  AttemptState& state = run.state();
  BackupState& backups = state.backups;
  if (std::exchange(backups.generation, run.plan().generation()) != run.plan().generation())
    backups.generation_began = run.term().now;
  bool changed = false;
  for (int rank = 0; rank < run.plan().owners_size(); ++rank) {
    changed = GiveUpBackupsWithoutRoom(run, rank) || changed;
    changed = GiveUpUnreachedBackups(run, rank) || changed;
  }
  // A new generation would start the last checkpoint or the model's file again.
  if (state.stage == Stage::kTraining && !run.halting() && state.model_request == 0)
    changed = ImprovePlacement(run) || changed;
  if (changed) run.NextGeneration();
  const int copies = FewestCopies(run.plan());
  if (std::exchange(backups.copies, copies) < copies && copies > 1)
    run.Note(absl::StrCat("each row of the table is on ", copies, " shards"));
}

}  // namespace tandem
