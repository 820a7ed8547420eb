#include "worker/learner/item_ranker.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/status.h"
#include "kernels/ops/ops.h"

namespace tandem {
namespace {

// At the widest rows, that is about 8 MiB, and a shard takes pulls of 15.
constexpr int kRowsInPull = 2048;
constexpr int kPullsAhead = 4;
// The scores of this many users for one block fit in a processor's cache.
constexpr int kUsersInProduct = 128;
// Over the users of a batch.
constexpr int kMostBestItems = 1 << 22;
constexpr float kLeftOut = -std::numeric_limits<float>::infinity();

bool RanksHigher(const ScoredItem& a, const ScoredItem& b) {
  return a.score != b.score ? a.score > b.score : a.item < b.item;
}

// Those of the ascending `items` that are among the `count` from `first` on.
absl::Span<const int32_t> ItemsWithin(absl::Span<const int32_t> items, int32_t first,
                                      size_t count) {
  const int32_t* begin = std::ranges::lower_bound(items, first);
  const int32_t* end = std::ranges::lower_bound(items, first + static_cast<int32_t>(count));
  return {begin, static_cast<size_t>(end - begin)};
}

}  // namespace

void ItemRanker::Softmax::Add(absl::Span<const float> scores) {
  const float peak = std::max(largest, std::ranges::max(scores));
  if (peak == kLeftOut) return;
  sum = sum * std::exp(largest - peak) + ops::LaneSum(static_cast<int>(scores.size()), [&](int i) {
          return ops::Exp(scores[i] - peak);
        });
  largest = peak;
}

ItemRanker::ItemRanker(std::shared_ptr<const ClickHistory> history, int width, int top,
                       Arena& arena)
    : history_(std::move(history)),
      width_(width),
      top_(std::min(top, history_->catalogue.size())),
      block_items_(std::min(kRowsInPull, history_->catalogue.size())),
      most_users_(std::clamp(kMostBestItems / static_cast<int>(top_), 1, kRowsInPull)),
      device_(&arena.device()),
      user_rows_(arena, int64_t{most_users_} * width),
      item_rows_(arena, int64_t{block_items_} * width),
      scores_(arena, int64_t{kUsersInProduct} * block_items_) {}

void ItemRanker::Start(absl::Span<const int32_t> users, const ItemsByUser* relevant) {
  if (asked_ > taken_) source_->Forget(RowSource::Use::kTest);
  asked_ = taken_ = 0;
  users_.assign(users.begin(), users.end());
  relevant_ = relevant;
  rankings_.assign(users.size(), {});
  softmaxes_.assign(users.size(), {});
}

int ItemRanker::Pulls() const {
  return users_.empty() ? 0 : 1 + ops::DivideUp(history_->catalogue.size(), block_items_);
}

absl::Status ItemRanker::Pull(int pull) {
  if (pull > 0) {
    return source_->Pull(RowSource::Use::kTest, history_->catalogue.keys().subspan(
                                                    (pull - 1) * block_items_, block_items_));
  }
  std::vector<uint64_t> keys;
  for (const int32_t user : users_) keys.push_back(history_->users.keys()[user]);
  return source_->Pull(RowSource::Use::kTest, keys);
}

absl::StatusOr<bool> ItemRanker::Advance() {
  while (taken_ < Pulls()) {
    for (; asked_ < std::min(taken_ + kPullsAhead, Pulls()); ++asked_)
      RETURN_IF_ERROR(Pull(asked_));
    if (!source_->Ready(RowSource::Use::kTest)) return false;
    RETURN_IF_ERROR(taken_ == 0 ? TakeUsers() : ScoreBlock((taken_ - 1) * block_items_));
    if (++taken_ == Pulls()) Finish();
  }
  return true;
}

absl::Status ItemRanker::TakeUsers() {
  user_rows_.Release();
  RETURN_IF_ERROR(user_rows_.Wait());
  source_->Take(RowSource::Use::kTest, user_rows_.host());
  // With 1 for the user's weight, the product of two rows includes the item's weight.
  for (size_t place = 0; place < users_.size(); ++place) user_rows_.host()[place * width_] = 1;
  user_rows_.Upload();
  return absl::OkStatus();
}

absl::Status ItemRanker::ScoreBlock(int32_t first_item) {
  item_rows_.Release();
  RETURN_IF_ERROR(item_rows_.Wait());
  source_->Take(RowSource::Use::kTest, item_rows_.host());
  item_rows_.Upload();
  const int items = std::min(block_items_, history_->catalogue.size() - first_item);
  for (size_t first = 0; first < users_.size(); first += kUsersInProduct) {
    const auto users = static_cast<int>(std::min<size_t>(kUsersInProduct, users_.size() - first));
    device_->Run(ops::Gemm{users, items, width_, user_rows_.device() + first * width_,
                           /*transpose_a=*/false, item_rows_.device(), /*transpose_b=*/true,
                           scores_.device()});
    scores_.Download(sizeof(float) * users * items);
    RETURN_IF_ERROR(scores_.Wait());
    for (int user = 0; user < users; ++user)
      Consider(first + user, first_item, absl::MakeSpan(scores_.host() + user * items, items));
  }
  return absl::OkStatus();
}

void ItemRanker::Consider(size_t place, int32_t first_item, absl::Span<float> scores) {
  const int32_t user = users_[place];
  for (const int32_t item : ItemsWithin(history_->seen.Of(user), first_item, scores.size()))
    scores[item - first_item] = kLeftOut;
  if (relevant_ != nullptr) {
    Softmax& softmax = softmaxes_[place];
    softmax.Add(scores);
    for (const int32_t item : ItemsWithin(relevant_->Of(user), first_item, scores.size())) {
      softmax.relevant_scores += scores[item - first_item];
      ++softmax.relevant_items;
    }
  }
  std::vector<ScoredItem>& best = rankings_[place].best;
  float to_beat = best.size() < top_ ? kLeftOut : best.front().score;
  for (int32_t i = 0; i < std::ssize(scores); ++i) {
    if (!(scores[i] > to_beat)) continue;
    if (best.size() == top_) {
      std::ranges::pop_heap(best, RanksHigher);
      best.pop_back();
    }
    best.push_back({first_item + i, scores[i]});
    std::ranges::push_heap(best, RanksHigher);
    if (best.size() == top_) to_beat = best.front().score;
  }
}

void ItemRanker::Finish() {
  for (size_t place = 0; place < users_.size(); ++place) {
    UserRanking& ranking = rankings_[place];
    std::ranges::sort_heap(ranking.best, RanksHigher);
    const Softmax& softmax = softmaxes_[place];
    // A user with no relevant item in the catalogue gets the loss of a guess.
    ranking.loss = softmax.relevant_items == 0
                       ? std::log(history_->catalogue.size())
                       : softmax.largest + std::log(softmax.sum) -
                             softmax.relevant_scores / softmax.relevant_items;
  }
}

}  // namespace tandem
