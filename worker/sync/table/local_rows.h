// A table in this process, for predictions and for training with no cluster.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "common/table/table.h"
#include "worker/sync/table/row_source.h"

namespace tandem {

// Rows are read when they are taken, so they are never stale.
class LocalRows final : public RowSource {
 public:
  explicit LocalRows(Table table) : table_(std::move(table)) {}

  Table& table() { return table_; }

  absl::Status Pull(Use use, absl::Span<const uint64_t> keys) override {
    Queue(use).emplace_back(keys.begin(), keys.end());
    return absl::OkStatus();
  }
  bool Ready(Use use) override { return !Queue(use).empty(); }
  void Take(Use use, float* rows) override {
    table_.Read(Queue(use)[0], use == Use::kTraining, rows);
    if (use == Use::kTraining) taken_ = std::move(Queue(use)[0]);
    Queue(use).pop_front();
  }
  void Forget(Use use) override { Queue(use).clear(); }
  absl::Status Push(const float* gradient, double job_step) override {
    table_.Update(taken_, gradient, job_step);
    return absl::OkStatus();
  }

 private:
  std::deque<std::vector<uint64_t>>& Queue(Use use) { return queues_[static_cast<int>(use)]; }

  Table table_;
  std::array<std::deque<std::vector<uint64_t>>, 2> queues_;
  std::vector<uint64_t> taken_;
};

}  // namespace tandem
