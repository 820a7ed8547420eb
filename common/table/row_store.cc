#include "common/table/row_store.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "kernels/cpu/host_memory.h"

namespace tandem {
namespace {

constexpr size_t kBlockBytes = 3 << 20;
constexpr size_t kHugePageBytes = 2 << 20;

size_t StrideOf(int floats) { return sizeof(uint64_t) + floats * sizeof(float); }

}  // namespace

absl::StatusOr<std::unique_ptr<RowStore>> RowStore::Create(RowBudget* budget) {
  const size_t bytes = budget->capacity() * budget->stride();
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED)
    return absl::ErrnoToStatus(errno,
                               "cannot reserve addresses for the table; lower table.memory_mb");
  // A small store would waste most of a huge page.
  if (bytes > kHugePageBytes)
    madvise(static_cast<char*>(memory) + kHugePageBytes, bytes - kHugePageBytes, MADV_HUGEPAGE);
  return std::unique_ptr<RowStore>(new RowStore(budget, static_cast<char*>(memory)));
}

RowStore::RowStore(RowBudget* budget, char* memory)
    : budget_(budget),
      stride_(budget->stride()),
      memory_(memory),
      indexes_(kIndexes, Index(0, Hash{this}, Equal{this})) {}

RowStore::~RowStore() {
  munmap(memory_, budget_->capacity() * stride_);
  budget_->Release(size_);
}

int64_t RowStore::bytes() const {
  size_t bytes = size_ * stride_ + (used_.capacity() + changed_.capacity()) / 8;
  for (const Index& index : indexes_) bytes += index.capacity() * (sizeof(Slot) + 1);
  return static_cast<int64_t>(bytes);
}

float* RowStore::Fill(uint32_t slot, uint64_t key) {
  ops::Store(At(slot), key);
  indexes_[PartOf(key)].insert(Slot{slot});
  return Floats(slot);
}

float* RowStore::Add(uint64_t key) {
  if (!budget_->Take()) return nullptr;
  used_.push_back(false);
  changed_.push_back(true);
  return Fill(size_++, key);
}

std::optional<uint32_t> RowStore::ChooseUnused() {
  if (size_ == 0) return std::nullopt;
  const auto advance = [this] { return std::exchange(hand_, (hand_ + 1) % size_); };
  while (used_[hand_]) used_[advance()] = false;
  return advance();
}

float* RowStore::Replace(uint32_t slot, uint64_t key) {
  Preserve(slot);
  indexes_[PartOf(KeyOf(slot))].erase(Slot{slot});
  changed_[slot] = true;
  ++replaced_;
  return Fill(slot, key);
}

std::vector<bool> RowStore::TakeChanged() {
  return std::exchange(changed_, std::vector<bool>(size_));
}

int RowStore::BeginSnapshot(int floats) {
  snapshots_[++last_snapshot_] = {floats, std::vector<bool>(size_, true)};
  return last_snapshot_;
}

void RowStore::NarrowSnapshot(int id, const std::vector<bool>& wanted) {
  std::vector<bool>& unread = snapshots_.at(id).unread;
  for (size_t slot = 0; slot < unread.size(); ++slot) unread[slot] = unread[slot] && wanted[slot];
}

int64_t RowStore::RowsLeftIn(int id) const {
  const Snapshot& snapshot = snapshots_.at(id);
  return std::ranges::count(snapshot.unread, true) + std::ssize(snapshot.copied.keys);
}

void RowStore::Copy(size_t slot, Snapshot& snapshot) const {
  if (slot >= snapshot.unread.size() || !snapshot.unread[slot]) return;
  snapshot.unread[slot] = false;
  snapshot.copied.keys.push_back(KeyOf(slot));
  snapshot.copied.values.insert(snapshot.copied.values.end(), Floats(slot),
                                Floats(slot) + snapshot.floats);
}

void RowStore::Preserve(uint32_t slot) {
  for (auto& [id, snapshot] : snapshots_) Copy(slot, snapshot);
}

RowBlock RowStore::ReadSnapshot(int id) {
  Snapshot& snapshot = snapshots_.at(id);
  std::vector<uint64_t>& keys = snapshot.copied.keys;
  std::vector<float>& values = snapshot.copied.values;
  const size_t most = kBlockBytes / StrideOf(snapshot.floats);
  while (keys.size() < most && snapshot.cursor < snapshot.unread.size())
    Copy(snapshot.cursor++, snapshot);
  const auto rows = static_cast<int64_t>(std::min(keys.size(), most));
  RowBlock block{{keys.end() - rows, keys.end()},
                 {values.end() - rows * snapshot.floats, values.end()}};
  keys.resize(keys.size() - rows);
  values.resize(values.size() - block.values.size());
  return block;
}

size_t RowStore::BacklogBytes(int id) const {
  const Snapshot& snapshot = snapshots_.at(id);
  return snapshot.copied.keys.size() * StrideOf(snapshot.floats);
}

size_t RowStore::BacklogBytes() const {
  size_t bytes = 0;
  for (const auto& [id, snapshot] : snapshots_) bytes += BacklogBytes(id);
  return bytes;
}

}  // namespace tandem
