#include "worker/data/clicks.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "common/base/status.h"
#include "kernels/ops/portable.h"
#include "worker/data/formats/column_builder.h"

namespace tandem {
namespace {

// As for any hashed category; see docs/data.md.
uint64_t KeyInColumn(int column, uint64_t hash) {
  return static_cast<uint64_t>(column) << 52 | hash;
}

}  // namespace

int32_t KeyIndex::Add(uint64_t key) {
  const auto [entry, fresh] = numbers_.try_emplace(key, size());
  if (fresh) keys_.push_back(key);
  return entry->second;
}

std::optional<int32_t> KeyIndex::Find(uint64_t key) const {
  const auto entry = numbers_.find(key);
  return entry == numbers_.end() ? std::nullopt : std::optional(entry->second);
}

ItemsByUser::ItemsByUser(std::vector<Click> clicks) {
  if (clicks.empty()) return;
  const auto pair = [](const Click& click) { return std::pair(click.user, click.item); };
  std::ranges::sort(clicks, {}, pair);
  clicks.erase(std::ranges::unique(clicks, {}, pair).begin(), clicks.end());
  starts_.assign(int64_t{clicks.back().user} + 2, 0);
  items_.reserve(clicks.size());
  for (const Click& click : clicks) {
    ++starts_[click.user + 1];
    items_.push_back(click.item);
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

absl::Span<const int32_t> ItemsByUser::Of(int32_t user) const {
  if (user + 1 >= std::ssize(starts_)) return {};
  return absl::MakeSpan(items_).subspan(starts_[user], starts_[user + 1] - starts_[user]);
}

int32_t ItemsByUser::UserOfPair(int64_t pair) const {
  return static_cast<int32_t>(std::ranges::upper_bound(starts_, pair) - starts_.begin() - 1);
}

absl::StatusOr<ClickHistory> ClickHistory::ForSchema(const Schema& schema) {
  const Schema::Clicks& columns = schema.clicks();
  const auto is_category = [&](int column) {
    return column >= 0 && column < schema.columns_size() &&
           schema.columns(column).kind() == Column::CATEGORY;
  };
  if (!schema.hashed() || !is_category(columns.user()) || !is_category(columns.item()) ||
      columns.user() == columns.item() || schema.columns(columns.item()).values().empty()) {
    return Invalid("its description of the data has no users and items to rank");
  }
  ClickHistory history;
  const Column& items = schema.columns(columns.item());
  for (int place = 0; place < items.values_size(); ++place) {
    // Two spellings of an id may have one key, as 7 and 7.0 do. The first is its name.
    const uint64_t key = KeyInColumn(columns.item(), HashOfCategory(items.values(place)));
    if (history.catalogue.Add(key) == std::ssize(history.name_places))
      history.name_places.push_back(place);
  }
  return history;
}

absl::StatusOr<std::vector<Click>> ClickHistory::Read(const Scan& scan) {
  constexpr int64_t kMostClicks = std::numeric_limits<int32_t>::max() - 1;
  if (scan.rows() > kMostClicks - users.size())
    return Invalid("there are ", scan.rows(), " clicks, and the limit is ", kMostClicks);
  const Schema::Clicks& columns = scan.schema.clicks();
  KeyIndex unknown_items;
  std::vector<Click> clicks;
  clicks.reserve(scan.rows());
  RETURN_IF_ERROR(scan.ForEachRow([&](double /*label*/, absl::Span<uint8_t> row) {
    const auto cell = [&](int column) { return ops::Load<double>(&row[sizeof(double) * column]); };
    const auto key = [&](int column) {
      return KeyInColumn(column, static_cast<uint64_t>(cell(column)));
    };
    const std::optional<int32_t> item = catalogue.Find(key(columns.item()));
    clicks.push_back(
        {users.Add(key(columns.user())),
         item.has_value() ? *item : -1 - unknown_items.Add(key(columns.item())),
         columns.has_time() ? cell(columns.time()) : static_cast<double>(clicks.size())});
  }));
  return clicks;
}

RankingTest::RankingTest(std::shared_ptr<const ClickHistory> history, std::vector<Click> clicks)
    : history(std::move(history)) {
  std::erase_if(clicks, [this](const Click& click) {
    return click.item >= 0 &&
           std::ranges::binary_search(this->history->seen.Of(click.user), click.item);
  });
  relevant = ItemsByUser(std::move(clicks));
  for (int32_t user = 0; user < this->history->users.size(); ++user) {
    if (!relevant.Of(user).empty()) users.push_back(user);
  }
}

}  // namespace tandem
