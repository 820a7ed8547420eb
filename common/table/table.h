// An embedding table, or one shard's part of it: rows that are made at their first update, from the
// seed and the key, and their optimizer. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/table/admission.h"
#include "common/table/recent_updates.h"
#include "common/table/row_optimizer.h"
#include "common/table/row_store.h"
#include "proto/plan.pb.h"
#include "proto/status.pb.h"

namespace tandem {

class Table {
 public:
  // `total_steps` is for the schedule.
  static absl::StatusOr<Table> Create(const Job& job, const Layout::Table& layout,
                                      int64_t total_steps);

  int width() const { return layout_.width(); }
  const RowOptimizer& optimizer() const { return optimizer_; }
  RowStore& store() { return *store_; }
  TableStatus Status() const;

  // A key with no row reads as zeros, or for `training` as the row that an update would make.
  void Read(absl::Span<const uint64_t> keys, bool training, float* rows) const;
  // One step on each of these rows. No key comes twice.
  void Update(absl::Span<const uint64_t> keys, const float* gradients, double job_step);
  // Takes a stored row of a key that has none. Without `with_state` the optimizer starts anew.
  absl::Status Load(uint64_t key, const float* row, bool with_state);

 private:
  Table(const Job& job, const Layout::Table& layout, int64_t total_steps, Admission admission,
        std::unique_ptr<RowStore> store);

  // Calls visit(i, the slot of keys[i] if it has one) for each, with the memory fetched ahead.
  template <typename Visit>
  void ForEach(absl::Span<const uint64_t> keys, Visit visit) const;
  void DrawRow(uint64_t key, float* row) const;
  float* NewRow(uint64_t key);

  Layout::Table layout_;
  OptimizerConfig schedule_;
  int64_t total_steps_;
  uint64_t seed_;
  bool evicts_;
  RowOptimizer optimizer_;
  Admission admission_;
  RecentUpdates recent_;
  std::unique_ptr<RowStore> store_;
  std::vector<size_t> absent_;
  int64_t evicted_ = 0;
  int64_t refused_ = 0;
};

}  // namespace tandem
