// The ranges of a job's table that one shard holds, as their primary or as a backup, within one
// limit of memory. Where that is short, backups are dropped first. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "common/checkpoint/checkpoint.h"
#include "common/table/row_rules.h"
#include "proto/control.pb.h"
#include "server/shard/table/gradient_sum.h"
#include "server/shard/table/range_copy.h"

namespace tandem {

class HeldRanges {
 public:
  // By range. A snapshot may keep a copy that the shard has given up.
  using Copies = std::map<int, std::shared_ptr<RangeCopy>>;

  // For the shard with that ticket. The ranges that it serves in its first plan start empty.
  static absl::StatusOr<std::unique_ptr<HeldRanges>> Create(const Job& job, const Plan& plan,
                                                            uint64_t ticket);
  // Fills those from a checkpoint.
  absl::Status Restore(const CheckpointReader& checkpoint);
  void Follow(const Plan& plan);

  const Copies& primaries() const { return primaries_; }
  // Whether the plan has it serve a range that it has no whole copy of. It must then serve none.
  bool lacks_rows() const { return lacks_rows_; }
  bool full() const { return part_.memory->budget.full(); }
  // Rises whenever a backup has become complete or has been dropped.
  int64_t backup_events() const { return backup_events_; }
  // Whether all the keys lie in ranges that it serves.
  bool Serves(absl::Span<const uint64_t> keys) const;

  // As Table::Read, for keys that it serves. That is quickest if each range's lie together.
  void Read(absl::Span<const uint64_t> keys, bool training, float* rows) const;
  // One step of a range that it serves, on those of the lists that the range does not hold yet.
  RowChoices Update(int range, absl::Span<const RowList* const> lists, double job_step);
  // Takes what the shard with the ticket `primary` sends for a backup. An entry for a backup that
  // this shard does not have from that one changes nothing.
  absl::Status TakeEntry(uint64_t primary, BackupFrame::Entry entry);

  void AddTo(TableStatus& status) const;
  void AddTo(TaskReport::Backups& report) const;

 private:
  struct Backup {
    int range = 0;
    uint64_t primary = 0;
    // Null until its first entry, and once it has been dropped.
    std::shared_ptr<RangeCopy> copy;
    bool complete = false;
    bool dropped = false;
    // The gradients for its next step.
    std::vector<RowList> gradients;
  };

  HeldRanges(const Job& job, const Plan& plan, uint64_t ticket);

  absl::StatusOr<std::shared_ptr<RangeCopy>> NewCopy() const;
  absl::Status TakeGradients(Backup& backup, RowList list) const;
  absl::Status TakeRows(Backup& backup, const BackupFrame::Rows& rows);
  void TakeStep(Backup& backup, const BackupFrame::Step& step);
  // Returns false if it has none.
  bool DropOneBackup();
  void Drop(Backup& backup);

  const Job job_;
  const Layout::Table layout_;
  const int64_t total_steps_;
  const uint64_t ticket_;
  const RowRules rules_;
  const Table::Part part_;
  GradientSum sum_;
  Copies primaries_;
  // By id.
  std::map<uint64_t, Backup> backups_;
  bool lacks_rows_ = false;
  int64_t backup_events_ = 0;
};

}  // namespace tandem
