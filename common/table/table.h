// An embedding table, or one range of its keys: rows that are made at their first update, from the
// seed and the key, and their optimizer. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/table/admission.h"
#include "common/table/recent_updates.h"
#include "common/table/row_optimizer.h"
#include "common/table/row_store.h"
#include "proto/plan.pb.h"
#include "proto/rows.pb.h"
#include "proto/status.pb.h"

namespace tandem {

// What all the Tables of one job share on a shard.
struct TableMemory {
  TableMemory(const Job& job, int width);

  Admission admission;
  RowBudget budget;
};

class Table {
 public:
  // The place of a Table that is one range of a job's table.
  struct Part {
    std::shared_ptr<TableMemory> memory;
    int ranges = 1;
    // How many calls of Update hold one step of each worker.
    int updates_per_tick = 1;
  };

  // `total_steps` is for the schedule.
  static absl::StatusOr<Table> Create(const Job& job, const Layout::Table& layout,
                                      int64_t total_steps, Part part);
  static absl::StatusOr<Table> Create(const Job& job, const Layout::Table& layout,
                                      int64_t total_steps) {
    return Create(job, layout, total_steps, {std::make_shared<TableMemory>(job, layout.width())});
  }

  int width() const { return layout_.width(); }
  const RowOptimizer& optimizer() const { return optimizer_; }
  RowStore& store() { return *store_; }
  const RowStore& store() const { return *store_; }
  TableStatus Status() const;

  // A key with no row reads as zeros, or for `training` as the row that an update would make.
  void Read(absl::Span<const uint64_t> keys, bool training, float* rows) const;
  // One step on each of these rows. No key comes twice.
  RowChoices Update(absl::Span<const uint64_t> keys, const float* gradients, double job_step);
  // The same on another copy of the rows, with the choices that Update has made. Returns false if a
  // row has found no room.
  bool Repeat(absl::Span<const uint64_t> keys, const float* gradients, double job_step,
              const RowChoices& choices);
  // Takes a stored row of a key that has none. Without `with_state` the optimizer starts anew.
  absl::Status Load(uint64_t key, const float* row, bool with_state);
  // Takes whole rows in place of any that their keys have. Returns false if there is no room.
  bool Overwrite(absl::Span<const uint64_t> keys, const float* rows);

 private:
  Table(const Job& job, const Layout::Table& layout, int64_t total_steps, Part part,
        std::unique_ptr<RowStore> store);

  // Calls visit(i, the slot of keys[i] if it has one) for each, with the memory fetched ahead.
  template <typename Visit>
  void ForEach(absl::Span<const uint64_t> keys, bool updates, Visit visit) const;
  void DrawRow(uint64_t key, float* row) const;
  // `place_for` returns the floats for a key that has no row, or null if it is to get none.
  void Step(absl::Span<const uint64_t> keys, const float* gradients, double job_step,
            absl::FunctionRef<float*(uint64_t)> place_for);
  float* ChoosePlace(uint64_t key, RowChoices& choices);

  Layout::Table layout_;
  OptimizerConfig schedule_;
  int64_t total_steps_;
  uint64_t seed_;
  bool evicts_;
  RowOptimizer optimizer_;
  const std::shared_ptr<TableMemory> memory_;
  RecentUpdates recent_;
  std::unique_ptr<RowStore> store_;
  std::vector<size_t> absent_;
  int64_t refused_ = 0;
};

}  // namespace tandem
