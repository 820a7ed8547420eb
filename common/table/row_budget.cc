#include "common/table/row_budget.h"

#include <unistd.h>

#include <algorithm>

#include "kernels/cpu/host_memory.h"

namespace tandem {
namespace {

// At its emptiest, a store's index has 5 bytes for each of 2.6 places a row.
constexpr size_t kMostIndexBytes = 13;
// For each row: at most what the largest part of an index needs in order to grow.
constexpr size_t kIndexGrowthBytes = 4;
// Rows are granted memory in steps, for as long as the reserve is left for everything else.
constexpr size_t kGrantBytes = 4 << 20;
constexpr size_t kReserveBytes = 256 << 20;

int64_t CapacityFor(size_t stride, size_t most_bytes) {
  const size_t machine = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::clamp<int64_t>(
      static_cast<int64_t>(std::min(most_bytes, machine) / (stride + kMostIndexBytes)), 1,
      UINT32_MAX);
}

}  // namespace

RowBudget::RowBudget(int floats, size_t most_bytes)
    : stride_(sizeof(uint64_t) + floats * sizeof(float)),
      capacity_(CapacityFor(stride_, most_bytes)) {}

bool RowBudget::HasRoom() {
  if (rows_ < granted_) return true;
  if (rows_ == capacity_ || denials_left_-- > 0) return false;
  const auto step = static_cast<int64_t>(kGrantBytes / stride_);
  if (cpu::AvailableBytes() < kReserveBytes + kIndexGrowthBytes * rows_ && rows_ > 0) {
    denials_left_ = step;
    return false;
  }
  granted_ = std::min(rows_ + step, capacity_);
  return true;
}

bool RowBudget::Take() {
  while (!HasRoom()) {
    full_ = free_rows_ == nullptr || !free_rows_();
    if (full_) return false;
  }
  full_ = false;
  ++rows_;
  return true;
}

void RowBudget::Release(int64_t rows) {
  // The machine may give the freed memory to another process.
  granted_ = rows_ -= rows;
  denials_left_ = 0;
  full_ = false;
}

}  // namespace tandem
