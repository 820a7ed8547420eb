// Decides whether a range's next checkpoint can hold just its changed rows, on top of an earlier
// one. Not thread-safe.
#pragma once

#include <cstdint>
#include <vector>

#include "common/table/row_store.h"

namespace tandem {

class CheckpointChain {
 public:
  // Call it whenever a snapshot of the store is begun for a checkpoint.
  void OnCut(RowStore& store);
  // The latest cut is to be stored as that checkpoint, which may build on `base`. Returns by slot
  // the rows that it needs, or null if it needs all.
  const std::vector<bool>* ChooseRows(uint64_t number, uint64_t base);

 private:
  // A checkpoint, with all that it builds on.
  struct Link {
    uint64_t number = 0;
    int checkpoints = 0;
    int64_t rows = 0;
    // As RowStore::replaced. No file says that a row is gone, so an eviction ends the chain.
    int64_t replaced = 0;
  };

  // The last that is known to be stored, and the last that was to be.
  Link base_;
  Link latest_;
  // By slot: the rows that have changed from `base_` to `latest_`, and from that to the latest cut.
  std::vector<bool> since_base_;
  std::vector<bool> since_latest_;
  int64_t replaced_at_cut_ = 0;
};

}  // namespace tandem
