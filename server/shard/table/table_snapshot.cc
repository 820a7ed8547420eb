#include "server/shard/table/table_snapshot.h"

#include <algorithm>

namespace tandem {

TableSnapshot::TableSnapshot(const HeldRanges::Copies& copies, Purpose purpose) {
  for (const auto& [range, copy] : copies) {
    Table& table = copy->table;
    const bool whole = purpose == Purpose::kCheckpoint;
    parts_.push_back(
        {range, copy,
         table.store().BeginSnapshot(whole ? table.optimizer().floats() : table.width())});
    if (whole) copy->chain.OnCut(table.store());
  }
}

TableSnapshot::~TableSnapshot() {
  for (const Part& part : parts_) part.store().EndSnapshot(part.snapshot);
}

std::vector<int> TableSnapshot::KeepChangedRows(const CheckpointOrder& order) {
  std::vector<int> ranges;
  for (const Part& part : parts_) {
    const std::vector<bool>* wanted = part.copy->chain.ChooseRows(order.number(), order.base());
    if (wanted == nullptr) continue;
    part.store().NarrowSnapshot(part.snapshot, *wanted);
    ranges.push_back(part.range);
  }
  return ranges;
}

int64_t TableSnapshot::RowsLeft() const {
  int64_t rows = 0;
  for (const Part& part : parts_) rows += part.store().RowsLeftIn(part.snapshot);
  return rows;
}

// Updates wait while the copies of changed rows take too much memory, so those go first.
RowBlock TableSnapshot::Next() {
  while (!parts_.empty()) {
    const auto part = std::ranges::max_element(
        parts_, {}, [](const Part& each) { return each.store().BacklogBytes(each.snapshot); });
    RowBlock block = part->store().ReadSnapshot(part->snapshot);
    block.range = part->range;
    if (!block.keys.empty()) return block;
    part->store().EndSnapshot(part->snapshot);
    parts_.erase(part);
  }
  return {};
}

}  // namespace tandem
