// Rows of floats by 64-bit key. They lie back to back, each after its key, and a flat hash set of
// 4-byte slot numbers finds them. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "common/table/row_block.h"
#include "common/table/row_budget.h"
#include "kernels/cpu/host_memory.h"
#include "kernels/ops/portable.h"

namespace tandem {

class RowStore {
 public:
  // `budget` must outlive it.
  static absl::StatusOr<std::unique_ptr<RowStore>> Create(RowBudget* budget);
  RowStore(const RowStore&) = delete;
  RowStore& operator=(const RowStore&) = delete;
  ~RowStore();

  int64_t size() const { return size_; }
  int64_t bytes() const;
  // How many rows have given their place to another key.
  int64_t replaced() const { return replaced_; }

  // The slot of the key's row.
  std::optional<uint32_t> Find(uint64_t key) const { return Search(key, key); }
  // The same in three stages, so that the cache misses of many keys can overlap. Guess does not
  // look at the row, and so may name another key's; it starts to fetch the first `floats`.
  void Prefetch(uint64_t key) const { indexes_[PartOf(key)].prefetch(key); }
  std::optional<uint32_t> Guess(uint64_t key, size_t floats) const {
    const std::optional<uint32_t> slot = Search(key, Near{key});
    const size_t bytes = sizeof(key) + floats * sizeof(float);
    for (size_t line = 0; slot.has_value() && line < bytes + 63; line += 64)
      __builtin_prefetch(At(*slot) + std::min(line, bytes - 1), /*write=*/0, /*locality=*/2);
    return slot;
  }
  std::optional<uint32_t> Confirm(uint64_t key, std::optional<uint32_t> guess) const {
    return !guess.has_value() || KeyOf(*guess) == key ? guess : Find(key);
  }

  uint64_t KeyOf(size_t slot) const { return ops::Load<uint64_t>(At(slot)); }
  const float* Row(uint32_t slot) const { return Floats(slot); }
  float* Change(uint32_t slot) {
    if (!snapshots_.empty()) Preserve(slot);
    used_[slot] = true;
    changed_[slot] = true;
    return Floats(slot);
  }

  // Both are for a key that has no row, and return its floats, which the caller fills. Add returns
  // null if there is no room. Replace drops the row in that slot.
  float* Add(uint64_t key);
  float* Replace(uint32_t slot, uint64_t key);
  // The slot of a row that has not been changed lately, unless there is no row at all.
  std::optional<uint32_t> ChooseUnused();

  // By slot: whether its row was made or changed since the last call.
  std::vector<bool> TakeChanged();

  // A snapshot yields the first `floats` of each row as they are now, while the rows go on
  // changing: a row is copied just before that, unless it has been read already.
  int BeginSnapshot(int floats);
  // Leaves out the rows that are not `wanted`, by slot, unless they have been copied already.
  void NarrowSnapshot(int id, const std::vector<bool>& wanted);
  int64_t RowsLeftIn(int id) const;
  RowBlock ReadSnapshot(int id);
  void EndSnapshot(int id) { snapshots_.erase(id); }
  // The memory of the copies that one snapshot, or all of them, have yet to yield.
  size_t BacklogBytes(int id) const;
  size_t BacklogBytes() const;

 private:
  struct Slot {
    uint32_t number;
  };
  // Equal to any slot that the set cannot tell from that key by the bits of the hash that it keeps.
  struct Near {
    uint64_t key;
  };
  // The index holds no keys, so these look in the rows.
  struct Hash {
    using is_transparent = void;
    size_t operator()(uint64_t key) const { return ops::Mix64(~key); }
    size_t operator()(Near near) const { return (*this)(near.key); }
    size_t operator()(Slot slot) const { return (*this)(store->KeyOf(slot.number)); }
    const RowStore* store;
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(Slot /*slot*/, Near /*near*/) const { return true; }
    bool operator()(Slot a, Slot b) const { return a.number == b.number; }
    bool operator()(Slot slot, uint64_t key) const { return store->KeyOf(slot.number) == key; }
    const RowStore* store;
  };
  using Index = absl::flat_hash_set<Slot, Hash, Equal, cpu::HugePages<Slot>>;
  // With many, growing one is quick and takes little memory.
  static constexpr size_t kIndexes = 8;

  struct Snapshot {
    int floats;
    std::vector<bool> unread;
    size_t cursor = 0;
    RowBlock copied;
  };

  RowStore(RowBudget* budget, char* memory);

  // The set itself goes by the hash's highest and lowest bits. The last part gets twice the keys of
  // the first, so that they do not all grow at once.
  static size_t PartOf(uint64_t key) {
    const uint64_t x = Hash()(key) >> 40 & 0xffff;
    return kIndexes * x * (0x40000 - x) / 3 >> 32;
  }
  template <typename Wanted>
  std::optional<uint32_t> Search(uint64_t key, Wanted wanted) const {
    const Index& index = indexes_[PartOf(key)];
    const auto found = index.find(wanted);
    return found == index.end() ? std::nullopt : std::optional(found->number);
  }
  char* At(size_t slot) const { return memory_ + slot * stride_; }
  float* Floats(size_t slot) const { return reinterpret_cast<float*>(At(slot) + sizeof(uint64_t)); }
  float* Fill(uint32_t slot, uint64_t key);
  void Preserve(uint32_t slot);
  void Copy(size_t slot, Snapshot& snapshot) const;

  RowBudget* const budget_;
  const size_t stride_;
  // Address space for all the rows. Pages are taken as rows reach them.
  char* const memory_;
  int64_t size_ = 0;
  int64_t replaced_ = 0;
  std::vector<Index> indexes_;
  // The clock algorithm: a row that was changed since the hand last passed it is spared once.
  std::vector<bool> used_;
  uint32_t hand_ = 0;
  std::vector<bool> changed_;
  std::map<int, Snapshot> snapshots_;
  int last_snapshot_ = 0;
};

}  // namespace tandem
