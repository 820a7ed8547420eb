// One shard's copy of one range of a table: its rows, and which pushes they hold. Not thread-safe.
#pragma once

#include <algorithm>
#include <vector>

#include "absl/types/span.h"
#include "common/aggregate/reducer.h"
#include "common/table/table.h"
#include "proto/rows.pb.h"
#include "server/shard/table/checkpoint_chain.h"

namespace tandem {

struct RangeCopy {
  // Returns those of `lists` that it has not applied, which count as applied from now on. A worker
  // sends its pushes in order, so one tick for each worker and way tells them apart.
  std::vector<const RowList*> TakeNew(absl::Span<const RowList* const> lists) {
    std::vector<const RowList*> fresh;
    for (const RowList* list : lists) {
      auto& ticks = list->relayed() ? *applied.mutable_relayed() : *applied.mutable_direct();
      if (list->sources(0).tick() < ticks[list->sources(0).ticket()]) continue;
      for (const RowList::Source& source : list->sources())
        ticks[source.ticket()] = std::min(source.tick(), kMostCount) + 1;
      fresh.push_back(list);
    }
    return fresh;
  }

  Table table;
  AppliedTicks applied;
  CheckpointChain chain;
};

}  // namespace tandem
