// The rows of a shard's ranges as they were at one moment, while they go on changing. It is made,
// used and destroyed under the same lock as those ranges.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "server/shard/table/held_ranges.h"

namespace tandem {

class TableSnapshot {
 public:
  enum class Purpose : uint8_t {
    // The rows' values alone.
    kExport,
    // The whole rows.
    kCheckpoint,
  };

  TableSnapshot(const HeldRanges::Copies& copies, Purpose purpose);
  TableSnapshot(const TableSnapshot&) = delete;
  TableSnapshot& operator=(const TableSnapshot&) = delete;
  ~TableSnapshot();

  // For that checkpoint: leaves out the rows that its base has already, where that pays. Returns
  // the ranges for which it has. Call it once, before Next.
  std::vector<int> KeepChangedRows(const CheckpointOrder& order);
  int64_t RowsLeft() const;
  // A few megabytes of one range, and in the end nothing.
  RowBlock Next();

 private:
  struct Part {
    RowStore& store() const { return copy->table.store(); }

    int range;
    std::shared_ptr<RangeCopy> copy;
    int snapshot;
  };

  std::vector<Part> parts_;
};

}  // namespace tandem
