#include "common/table/row_store.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "kernels/cpu/host_memory.h"

namespace tandem {
namespace {

// At its emptiest, the index has 5 bytes for each of 2.6 places a row.
constexpr size_t kMostIndexBytes = 13;
// Rows are granted memory in steps, for as long as the reserve is left for everything else.
constexpr size_t kGrantBytes = 4 << 20;
constexpr size_t kReserveBytes = 256 << 20;
constexpr size_t kBlockBytes = 3 << 20;
constexpr size_t kMostBacklogBytes = 64 << 20;

size_t StrideOf(int floats) { return sizeof(uint64_t) + floats * sizeof(float); }
size_t BytesOf(const RowBlock& block) {
  return block.key_bytes().size() + block.value_bytes().size();
}

}  // namespace

absl::StatusOr<std::unique_ptr<RowStore>> RowStore::Create(int floats, size_t most_bytes) {
  const size_t machine = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const size_t capacity = std::clamp<size_t>(
      std::min(most_bytes, machine) / (StrideOf(floats) + kMostIndexBytes), 1, UINT32_MAX);
  const size_t bytes = capacity * StrideOf(floats);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED)
    return absl::ErrnoToStatus(errno,
                               "cannot reserve addresses for the table; lower table.memory_mb");
  madvise(memory, bytes, MADV_HUGEPAGE);
  return std::unique_ptr<RowStore>(
      new RowStore(floats, static_cast<int64_t>(capacity), static_cast<char*>(memory)));
}

RowStore::RowStore(int floats, int64_t capacity, char* memory)
    : stride_(StrideOf(floats)),
      capacity_(capacity),
      memory_(memory),
      indexes_(kIndexes, Index(0, Hash{this}, Equal{this})) {}

RowStore::~RowStore() { munmap(memory_, capacity_ * stride_); }

int64_t RowStore::bytes() const {
  size_t bytes = size_ * stride_ + used_.capacity() / 8;
  for (const Index& index : indexes_) bytes += index.capacity() * (sizeof(Slot) + 1);
  return static_cast<int64_t>(bytes);
}

bool RowStore::HasRoom() {
  if (size_ < granted_) return true;
  if (size_ == capacity_ || denials_left_-- > 0) return false;
  const auto step = static_cast<int64_t>(kGrantBytes / stride_);
  const size_t next_index = 2 * (sizeof(Slot) + 1) * indexes_.back().capacity();
  if (cpu::AvailableBytes() < kReserveBytes + next_index && size_ > 0) {
    denials_left_ = step;
    return false;
  }
  granted_ = std::min(size_ + step, capacity_);
  return true;
}

float* RowStore::Fill(uint32_t slot, uint64_t key) {
  ops::Store(At(slot), key);
  indexes_[PartOf(key)].insert(Slot{slot});
  return Floats(slot);
}

float* RowStore::Add(uint64_t key) {
  full_ = !HasRoom();
  if (full_) return nullptr;
  used_.push_back(false);
  return Fill(size_++, key);
}

float* RowStore::Replace(uint64_t key) {
  if (size_ == 0) return nullptr;
  const auto advance = [this] { return std::exchange(hand_, (hand_ + 1) % size_); };
  while (used_[hand_]) used_[advance()] = false;
  Preserve(hand_);
  indexes_[PartOf(KeyOf(hand_))].erase(Slot{hand_});
  return Fill(advance(), key);
}

int RowStore::BeginSnapshot(int floats) {
  snapshots_[++last_snapshot_] = {floats, std::vector<bool>(size_, true)};
  return last_snapshot_;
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
  auto& [keys, values] = snapshot.copied;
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

bool RowStore::Backlogged() const {
  return std::ranges::any_of(snapshots_, [](const auto& entry) {
    return BytesOf(entry.second.copied) > kMostBacklogBytes;
  });
}

}  // namespace tandem
