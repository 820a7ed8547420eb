#include "common/table/table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/optim/optimizer.h"
#include "common/placement/plan.h"

namespace tandem {

absl::StatusOr<Table> Table::Create(const Job& job, const Layout::Table& layout,
                                    int64_t total_steps) {
  const TableConfig& config = job.table();
  const size_t limit = config.memory_mb() > 0 ? size_t{1} * config.memory_mb() << 20 : SIZE_MAX;
  Admission admission(config.admit_after(), std::min<size_t>(limit / 16, 64 << 20));
  ASSIGN_OR_RETURN(
      std::unique_ptr<RowStore> store,
      RowStore::Create(RowOptimizer(config, layout.width()).floats(), limit - admission.bytes()));
  return Table(job, layout, total_steps, std::move(admission), std::move(store));
}

Table::Table(const Job& job, const Layout::Table& layout, int64_t total_steps, Admission admission,
             std::unique_ptr<RowStore> store)
    : layout_(layout),
      schedule_(job.table().has_ftrl() ? OptimizerConfig() : job.optimizer()),
      total_steps_(total_steps),
      seed_(SeedFor(job, Draw::kRows)),
      evicts_(job.table().when_full() == TableConfig::EVICT),
      optimizer_(job.table(), layout.width()),
      admission_(std::move(admission)),
      recent_(job.table().has_ftrl() || !job.table().damping() ? 0 : Staleness(job)),
      store_(std::move(store)) {
  const TableConfig& config = job.table();
  schedule_.set_learning_rate(
      config.has_adam() && !config.has_learning_rate() ? 1e-3 : config.learning_rate());
}

TableStatus Table::Status() const {
  TableStatus status;
  status.set_rows(store_->size());
  status.set_bytes(store_->bytes() + static_cast<int64_t>(admission_.bytes()));
  status.set_evicted(evicted_);
  status.set_refused(refused_);
  return status;
}

template <typename Visit>
void Table::ForEach(absl::Span<const uint64_t> keys, Visit visit) const {
  constexpr size_t kGroup = 32;
  std::array<std::optional<uint32_t>, kGroup> slots;
  for (size_t first = 0; first < keys.size(); first += kGroup) {
    const absl::Span<const uint64_t> group = keys.subspan(first, kGroup);
    for (const uint64_t key : keys.subspan(first + group.size(), kGroup)) store_->Prefetch(key);
    for (size_t i = 0; i < group.size(); ++i) slots[i] = store_->Guess(group[i]);
    for (size_t i = 0; i < group.size(); ++i) visit(first + i, store_->Confirm(group[i], slots[i]));
  }
}

void Table::DrawRow(uint64_t key, float* row) const {
  const uint64_t seed = ops::SubSeed(seed_, key);
  for (int i = 0; i < width(); ++i)
    row[i] = i < layout_.zeros() ? 0 : Bell(ops::SubSeed(seed, i)) * layout_.init_deviation();
}

void Table::Read(absl::Span<const uint64_t> keys, bool training, float* rows) const {
  const bool draws = training && admission_.admits_all() && (evicts_ || !store_->full());
  ForEach(keys, [&](size_t i, std::optional<uint32_t> slot) {
    float* out = rows + i * width();
    if (slot.has_value()) {
      std::copy_n(store_->Row(*slot), width(), out);
    } else if (draws) {
      DrawRow(keys[i], out);
    } else {
      std::fill_n(out, width(), 0.0F);
    }
  });
}

float* Table::NewRow(uint64_t key) {
  if (!admission_.Admit(key)) return nullptr;
  float* row = store_->Add(key);
  if (row == nullptr) {
    if (evicts_) row = store_->Replace(key);
    ++(row == nullptr ? refused_ : evicted_);
  }
  if (row == nullptr) return nullptr;
  DrawRow(key, row);
  optimizer_.ResetState(row);
  return row;
}

// New rows come last, so that none takes the slot of a row that has been found.
void Table::Update(absl::Span<const uint64_t> keys, const float* gradients, double job_step) {
  const auto rate = static_cast<float>(LearningRate(schedule_, job_step, total_steps_));
  absent_.clear();

  ForEach(keys, [&](size_t i, std::optional<uint32_t> slot) {
    if (!slot.has_value()) return absent_.push_back(i);
    // In trials, dividing by the count itself left the frequent rows undertrained.
    const float damping = std::sqrt(static_cast<float>(1 + recent_.CountOf(keys[i])));
    optimizer_.Step(store_->Change(*slot), gradients + i * width(), rate / damping);
  });
  for (const size_t i : absent_) {
    if (store_->Find(keys[i]).has_value()) continue;
    if (float* row = NewRow(keys[i])) optimizer_.Step(row, gradients + i * width(), rate);
  }
  recent_.AddTick(keys);
}

absl::Status Table::Load(uint64_t key, const float* row, bool with_state) {
  if (store_->Find(key).has_value()) return Invalid("the key ", key, " has two rows");
  float* place = store_->Add(key);
  if (place == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("there is memory for only ", store_->size(),
                     " of its rows; raise table.memory_mb, or use more shards"));
  }
  optimizer_.ResetState(place);
  std::copy_n(row, with_state ? optimizer_.floats() : width(), place);
  return absl::OkStatus();
}

}  // namespace tandem
