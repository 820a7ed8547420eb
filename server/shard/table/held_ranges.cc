#include "server/shard/table/held_ranges.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/aggregate/policy.h"
#include "common/base/status.h"

namespace tandem {

// A gradient is that of the mean loss over as many workers as the job is meant for.
HeldRanges::HeldRanges(const Job& job, const Plan& plan, uint64_t ticket)
    : job_(job),
      layout_(plan.layout().table()),
      total_steps_(plan.steps()),
      ticket_(ticket),
      rules_(job, plan),
      part_{std::make_shared<TableMemory>(job, rules_.width), rules_.ranges,
            Policy::From(job).has_quorum ? job.workers() : 1},
      sum_(rules_, 1.0F / static_cast<float>(job.workers())) {}

absl::StatusOr<std::unique_ptr<HeldRanges>> HeldRanges::Create(const Job& job, const Plan& plan,
                                                               uint64_t ticket) {
  std::unique_ptr<HeldRanges> held(new HeldRanges(job, plan, ticket));
  for (int range = 0; range < plan.ranges_size(); ++range) {
    if (plan.ranges(range).primary() != ticket) continue;
    ASSIGN_OR_RETURN(held->primaries_[range], held->NewCopy());
  }
  return held;
}

absl::StatusOr<std::shared_ptr<RangeCopy>> HeldRanges::NewCopy() const {
  ASSIGN_OR_RETURN(Table table, Table::Create(job_, layout_, total_steps_, part_));
  return std::make_shared<RangeCopy>(std::move(table));
}

absl::Status HeldRanges::Restore(const CheckpointReader& checkpoint) {
  const RowOptimizer saved(checkpoint.manifest().job().table(), rules_.width);
  const bool with_state = saved.SharesStateWith(RowOptimizer(job_.table(), rules_.width));
  const size_t floats = saved.floats();
  const auto overlaps = [this](const Manifest::TablePart& part) {
    return std::ranges::any_of(primaries_ | std::views::keys, [&](int range) {
      return RangesOverlap(part.range(), part.ranges(), range, rules_.ranges);
    });
  };
  return checkpoint.ReadTable(overlaps, [&](const RowBlock& block) -> absl::Status {
    if (block.values.size() != block.keys.size() * floats)
      return absl::DataLossError("the checkpoint's rows are of another width");
    for (size_t i = 0; i < block.keys.size(); ++i) {
      const auto own = primaries_.find(RangeOfKey(block.keys[i], rules_.ranges));
      if (own == primaries_.end()) continue;
      RETURN_IF_ERROR(WithContext(
          "cannot load the checkpoint's table",
          own->second->table.Load(block.keys[i], &block.values[i * floats], with_state)));
    }
    return absl::OkStatus();
  });
}

// A whole copy stays whole when its role or its primary changes: it has all that workers have had
// receipts for, and they send the rest again.
void HeldRanges::Follow(const Plan& plan) {
  Copies whole = std::exchange(primaries_, {});
  std::map<uint64_t, Backup> earlier = std::exchange(backups_, {});
  for (const Backup& backup : earlier | std::views::values) {
    if (backup.complete) whole[backup.range] = backup.copy;
  }
  for (int range = 0; range < plan.ranges_size(); ++range) {
    const uint64_t primary = plan.ranges(range).primary();
    const std::shared_ptr<RangeCopy>& copy = whole[range];
    if (primary == ticket_ && copy != nullptr) primaries_[range] = copy;
    lacks_rows_ = lacks_rows_ || (primary == ticket_ && copy == nullptr);
    for (const Plan::Range::Backup& planned : plan.ranges(range).backups()) {
      if (planned.shard() != ticket_) continue;
      Backup& backup = backups_[planned.id()] = {range, primary};
      if (const auto same = earlier.find(planned.id());
          same != earlier.end() && same->second.primary == primary) {
        backup = std::move(same->second);
      } else if (planned.complete()) {
        backup = {range, primary, copy, copy != nullptr, copy == nullptr};
      }
    }
  }
}

bool HeldRanges::Serves(absl::Span<const uint64_t> keys) const {
  int served = -1;
  return std::ranges::all_of(keys, [&](uint64_t key) {
    const int range = RangeOfKey(key, rules_.ranges);
    return range == std::exchange(served, range) || primaries_.contains(range);
  });
}

void HeldRanges::Read(absl::Span<const uint64_t> keys, bool training, float* rows) const {
  for (size_t first = 0, end = 0; first < keys.size(); first = end) {
    const int range = RangeOfKey(keys[first], rules_.ranges);
    while (end < keys.size() && RangeOfKey(keys[end], rules_.ranges) == range) ++end;
    primaries_.at(range)->table.Read(keys.subspan(first, end - first), training,
                                     rows + first * rules_.width);
  }
}

RowChoices HeldRanges::Update(int range, absl::Span<const RowList* const> lists, double job_step) {
  RangeCopy& copy = *primaries_.at(range);
  const std::vector<const RowList*> fresh = copy.TakeNew(lists);
  if (fresh.empty()) return {};
  RowBudget& budget = part_.memory->budget;
  budget.SetReclaimer([this] { return DropOneBackup(); });
  const absl::Cleanup unset = [&budget] { budget.SetReclaimer(nullptr); };
  const GradientSum::Rows sum = sum_.Of(fresh);
  return copy.table.Update(sum.keys, sum.gradients, job_step);
}

void HeldRanges::Drop(Backup& backup) {
  backup = {.range = backup.range, .primary = backup.primary, .dropped = true};
  ++backup_events_;
}

bool HeldRanges::DropOneBackup() {
  const auto backups = backups_ | std::views::values;
  const auto found =
      std::ranges::find_if(backups, [](const Backup& backup) { return backup.copy != nullptr; });
  if (found == backups.end()) return false;
  Drop(*found);
  return true;
}

absl::Status HeldRanges::TakeEntry(uint64_t primary, BackupFrame::Entry entry) {
  const auto found = backups_.find(entry.backup());
  if (found == backups_.end() || found->second.primary != primary || found->second.dropped)
    return absl::OkStatus();
  Backup& backup = found->second;
  if (entry.has_start() != (backup.copy == nullptr))
    return Invalid("a backup's entries are out of order");
  switch (entry.kind_case()) {
    case BackupFrame::Entry::kStart: {
      ASSIGN_OR_RETURN(backup.copy, NewCopy());
      backup.copy->applied = entry.start();
      return absl::OkStatus();
    }
    case BackupFrame::Entry::kRows:
      return TakeRows(backup, entry.rows());
    case BackupFrame::Entry::kComplete:
      backup.complete = true;
      ++backup_events_;
      return absl::OkStatus();
    case BackupFrame::Entry::kGradients:
      return TakeGradients(backup, std::move(*entry.mutable_gradients()));
    case BackupFrame::Entry::kStep:
      if (!std::isfinite(entry.step().step())) return Invalid("its step is impossible");
      TakeStep(backup, entry.step());
      return absl::OkStatus();
    default:
      return Invalid("an entry is of no known kind");
  }
}

absl::Status HeldRanges::TakeRows(Backup& backup, const BackupFrame::Rows& rows) {
  Table& table = backup.copy->table;
  std::vector<float> values(size_t{1} * rows.keys_size() * table.optimizer().floats());
  if (rows.values().size() != values.size() * sizeof(float) ||
      !AreInRange(rows.keys(), backup.range, rules_.ranges))
    return Invalid("its rows are not of that range");
  std::ranges::copy(rows.values(), reinterpret_cast<char*>(values.data()));
  if (!table.Overwrite(rows.keys(), values.data())) Drop(backup);
  return absl::OkStatus();
}

absl::Status HeldRanges::TakeGradients(Backup& backup, RowList list) const {
  if (list.sources().empty() || !AreInRange(list.keys(), backup.range, rules_.ranges))
    return Invalid("its gradients are not of that range");
  ASSIGN_OR_RETURN(const absl::Cord flat, rules_.push.Check(list.values(), list.keys_size()));
  list.set_values(flat);
  backup.gradients.push_back(std::move(list));
  return absl::OkStatus();
}

void HeldRanges::TakeStep(Backup& backup, const BackupFrame::Step& step) {
  const std::vector<RowList> gradients = std::exchange(backup.gradients, {});
  std::vector<const RowList*> lists(gradients.size());
  std::ranges::transform(gradients, lists.begin(), [](const RowList& list) { return &list; });
  const std::vector<const RowList*> fresh = backup.copy->TakeNew(lists);
  if (fresh.empty()) return;
  const GradientSum::Rows sum = sum_.Of(fresh);
  if (!backup.copy->table.Repeat(sum.keys, sum.gradients, step.step(), step.choices()))
    Drop(backup);
}

void HeldRanges::AddTo(TableStatus& status) const {
  status.set_bytes(static_cast<int64_t>(part_.memory->admission.bytes()));
  status.set_ranges(static_cast<int>(primaries_.size()));
  for (const std::shared_ptr<RangeCopy>& copy : primaries_ | std::views::values) {
    const TableStatus range = copy->table.Status();
    status.set_rows(status.rows() + range.rows());
    status.set_bytes(status.bytes() + range.bytes());
    status.set_evicted(status.evicted() + range.evicted());
    status.set_refused(status.refused() + range.refused());
  }
  for (const Backup& backup : backups_ | std::views::values) {
    if (backup.dropped) continue;
    backup.complete ? status.set_backup_ranges(status.backup_ranges() + 1)
                    : status.set_incoming_ranges(status.incoming_ranges() + 1);
    if (backup.copy == nullptr) continue;
    status.set_backup_rows(status.backup_rows() + backup.copy->table.store().size());
    status.set_bytes(status.bytes() + backup.copy->table.store().bytes());
  }
}

void HeldRanges::AddTo(TaskReport::Backups& report) const {
  report.set_lacks_rows(lacks_rows_);
  for (const auto& [id, backup] : backups_) {
    if (backup.complete) report.add_complete(id);
    if (backup.dropped) report.add_without_room(id);
  }
}

}  // namespace tandem
