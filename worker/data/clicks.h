// Who chose which items: the rows of a table of clicks, grouped by user and held in memory.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "worker/data/scan.h"

namespace tandem {

// Numbers the keys of table rows from 0, in the order in which they are first added.
class KeyIndex {
 public:
  int32_t Add(uint64_t key);
  std::optional<int32_t> Find(uint64_t key) const;

  int32_t size() const { return static_cast<int32_t>(keys_.size()); }
  absl::Span<const uint64_t> keys() const { return keys_; }

 private:
  std::vector<uint64_t> keys_;
  absl::flat_hash_map<uint64_t, int32_t> numbers_;
};

// `item` is a number in the catalogue. Each item that the catalogue lacks has a negative number.
struct Click {
  int32_t user;
  int32_t item;
  // If the table has no time, the row's number.
  double time;
};

// Each user's distinct items.
class ItemsByUser {
 public:
  ItemsByUser() = default;
  explicit ItemsByUser(std::vector<Click> clicks);

  // Ascending, and empty for a user who has none.
  absl::Span<const int32_t> Of(int32_t user) const;

  // The pairs of a user and an item, in the order of the users.
  int64_t pairs() const { return std::ssize(items_); }
  int32_t UserOfPair(int64_t pair) const;
  int32_t ItemOfPair(int64_t pair) const { return items_[pair]; }

 private:
  std::vector<int64_t> starts_ = {0};
  std::vector<int32_t> items_;
};

// The items that a model can rank, and what each user has seen of them.
struct ClickHistory {
  // With the catalogue of a schema that has `clicks`, and no users yet.
  static absl::StatusOr<ClickHistory> ForSchema(const Schema& schema);

  // The scan's rows, in order. Its users are added to `users`.
  absl::StatusOr<std::vector<Click>> Read(const Scan& scan);

  KeyIndex catalogue;
  // By an item's number: its place in the `values` of the schema's item column.
  std::vector<int32_t> name_places;
  KeyIndex users;
  ItemsByUser seen;
};

// The items that a good ranking puts first.
struct RankingTest {
  // Takes those of `clicks` that are not in the history, since a seen item is never ranked.
  RankingTest(std::shared_ptr<const ClickHistory> history, std::vector<Click> clicks);

  std::shared_ptr<const ClickHistory> history;
  ItemsByUser relevant;
  // Those to be tested. Each has relevant items.
  std::vector<int32_t> users;
};

}  // namespace tandem
