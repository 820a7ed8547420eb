#include "common/table/table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/optim/optimizer.h"
#include "common/placement/plan.h"
#include "common/table/copy_row.h"

namespace tandem {
namespace {

size_t MemoryLimit(const TableConfig& config) {
  return config.memory_mb() > 0 ? size_t{1} * config.memory_mb() << 20 : SIZE_MAX;
}

RecentUpdates RecentUpdatesFor(const Job& job, const Table::Part& part) {
  constexpr size_t kCountersOfTable = 1 << 20;
  const int ticks = job.table().has_ftrl() || !job.table().damping() ? 0 : Staleness(job);
  return {ticks * part.updates_per_tick,
          std::bit_floor(std::max<size_t>(kCountersOfTable / part.ranges, 1 << 16))};
}

}  // namespace

TableMemory::TableMemory(const Job& job, int width)
    : admission(job.table().admit_after(),
                std::min<size_t>(MemoryLimit(job.table()) / 16, 64 << 20)),
      budget(RowOptimizer(job.table(), width).floats(),
             MemoryLimit(job.table()) - admission.bytes()) {}

absl::StatusOr<Table> Table::Create(const Job& job, const Layout::Table& layout,
                                    int64_t total_steps, Part part) {
  ASSIGN_OR_RETURN(std::unique_ptr<RowStore> store, RowStore::Create(&part.memory->budget));
  return Table(job, layout, total_steps, std::move(part), std::move(store));
}

Table::Table(const Job& job, const Layout::Table& layout, int64_t total_steps, Part part,
             std::unique_ptr<RowStore> store)
    : layout_(layout),
      schedule_(job.table().has_ftrl() ? OptimizerConfig() : job.optimizer()),
      total_steps_(total_steps),
      seed_(SeedFor(job, Draw::kRows)),
      evicts_(job.table().when_full() == TableConfig::EVICT),
      optimizer_(job.table(), layout.width()),
      memory_(std::move(part.memory)),
      recent_(RecentUpdatesFor(job, part)),
      store_(std::move(store)) {
  const TableConfig& config = job.table();
  schedule_.set_learning_rate(
      config.has_adam() && !config.has_learning_rate() ? 1e-3 : config.learning_rate());
}

TableStatus Table::Status() const {
  TableStatus status;
  status.set_rows(store_->size());
  status.set_bytes(store_->bytes());
  status.set_evicted(store_->replaced());
  status.set_refused(refused_);
  return status;
}

template <typename Visit>
void Table::ForEach(absl::Span<const uint64_t> keys, bool updates, Visit visit) const {
  // The index is fetched this many keys before the row, and the row as many before its use.
  constexpr size_t kAhead = 16;
  const size_t floats = updates ? optimizer_.floats() : width();
  std::array<std::optional<uint32_t>, kAhead> guesses;
  for (size_t next = 0; next < keys.size() + 2 * kAhead; ++next) {
    std::optional<uint32_t>& guess = guesses[next % kAhead];
    if (const size_t i = next - 2 * kAhead; next >= 2 * kAhead)
      visit(i, store_->Confirm(keys[i], guess));
    if (const size_t i = next - kAhead; next >= kAhead && i < keys.size()) {
      guess = store_->Guess(keys[i], floats);
      if (updates) recent_.Prefetch(keys[i]);
    }
    if (next < keys.size()) store_->Prefetch(keys[next]);
  }
}

void Table::DrawRow(uint64_t key, float* row) const {
  const uint64_t seed = ops::SubSeed(seed_, key);
  for (int i = 0; i < width(); ++i)
    row[i] = i < layout_.zeros() ? 0 : Bell(ops::SubSeed(seed, i)) * layout_.init_deviation();
}

void Table::Read(absl::Span<const uint64_t> keys, bool training, float* rows) const {
  const bool draws =
      training && memory_->admission.admits_all() && (evicts_ || !memory_->budget.full());
  ForEach(keys, /*updates=*/false, [&](size_t i, std::optional<uint32_t> slot) {
    float* out = rows + i * width();
    if (slot.has_value()) {
      CopyRow(store_->Row(*slot), width(), out);
    } else if (draws) {
      DrawRow(keys[i], out);
    } else {
      std::fill_n(out, width(), 0.0F);
    }
  });
}

float* Table::ChoosePlace(uint64_t key, RowChoices& choices) {
  if (memory_->admission.Admit(key)) {
    if (float* row = store_->Add(key)) return row;
    if (const std::optional<uint32_t> slot = evicts_ ? store_->ChooseUnused() : std::nullopt) {
      choices.add_evicted(store_->KeyOf(*slot));
      choices.add_successors(key);
      return store_->Replace(*slot, key);
    }
    ++refused_;
  }
  choices.add_skipped(key);
  return nullptr;
}

RowChoices Table::Update(absl::Span<const uint64_t> keys, const float* gradients, double job_step) {
  RowChoices choices;
  Step(keys, gradients, job_step, [&](uint64_t key) { return ChoosePlace(key, choices); });
  return choices;
}

bool Table::Repeat(absl::Span<const uint64_t> keys, const float* gradients, double job_step,
                   const RowChoices& choices) {
  const absl::flat_hash_set<uint64_t> skipped(choices.skipped().begin(), choices.skipped().end());
  absl::flat_hash_map<uint64_t, uint64_t> predecessors;
  for (int i = 0; i < std::min(choices.evicted_size(), choices.successors_size()); ++i)
    predecessors[choices.successors(i)] = choices.evicted(i);
  bool has_room = true;
  Step(keys, gradients, job_step, [&](uint64_t key) -> float* {
    if (skipped.contains(key)) return nullptr;
    if (const auto evicted = predecessors.find(key); evicted != predecessors.end()) {
      if (const std::optional<uint32_t> slot = store_->Find(evicted->second))
        return store_->Replace(*slot, key);
    }
    float* row = store_->Add(key);
    has_room = has_room && row != nullptr;
    return row;
  });
  return has_room;
}

// New rows come last, so that none takes the slot of a row that has been found.
void Table::Step(absl::Span<const uint64_t> keys, const float* gradients, double job_step,
                 absl::FunctionRef<float*(uint64_t)> place_for) {
  const auto rate = static_cast<float>(LearningRate(schedule_, job_step, total_steps_));
  absent_.clear();

  ForEach(keys, /*updates=*/true, [&](size_t i, std::optional<uint32_t> slot) {
    if (!slot.has_value()) return absent_.push_back(i);
    // In trials, dividing by the count itself left the frequent rows undertrained.
    const float damping = std::sqrt(static_cast<float>(1 + recent_.CountOf(keys[i])));
    optimizer_.Step(store_->Change(*slot), gradients + i * width(), rate / damping);
  });
  for (const size_t i : absent_) {
    if (store_->Find(keys[i]).has_value()) continue;
    float* row = place_for(keys[i]);
    if (row == nullptr) continue;
    DrawRow(keys[i], row);
    optimizer_.ResetState(row);
    optimizer_.Step(row, gradients + i * width(), rate);
  }
  recent_.Add(keys);
}

bool Table::Overwrite(absl::Span<const uint64_t> keys, const float* rows) {
  const size_t floats = optimizer_.floats();
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::optional<uint32_t> slot = store_->Find(keys[i]);
    float* row = slot.has_value() ? store_->Change(*slot) : store_->Add(keys[i]);
    if (row == nullptr) return false;
    std::copy_n(rows + i * floats, floats, row);
  }
  return true;
}

absl::Status Table::Load(uint64_t key, const float* row, bool with_state) {
  if (store_->Find(key).has_value()) return Invalid("the key ", key, " has two rows");
  float* place = store_->Add(key);
  if (place == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("there is memory for only ", memory_->budget.rows(),
                     " of its rows; raise table.memory_mb, or use more shards"));
  }
  optimizer_.ResetState(place);
  std::copy_n(row, with_state ? optimizer_.floats() : width(), place);
  return absl::OkStatus();
}

}  // namespace tandem
