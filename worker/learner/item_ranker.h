// Finds the best items for a batch of users, by scoring the whole catalogue. The items' rows come
// a block at a time, so neither a pull nor the memory grows with the catalogue. One thread calls
// it.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/transfer.h"
#include "worker/data/clicks.h"
#include "worker/sync/table/row_source.h"

namespace tandem {

struct ScoredItem {
  int32_t item;
  float score;
};

// Of the items that the user has not seen.
struct UserRanking {
  // Best first. Of equal scores, the item with the lower number is first.
  std::vector<ScoredItem> best;
  // With relevant items: the mean cross entropy, under a softmax over all these items, of the
  // relevant ones that are in the catalogue.
  double loss = 0;
};

class ItemRanker {
 public:
  // `width` is that of the table's rows. Takes its buffers from `arena`, whose status the caller
  // checks.
  ItemRanker(std::shared_ptr<const ClickHistory> history, int width, int top, Arena& arena);

  // It must outlive all later calls.
  void SetSource(RowSource* source) { source_ = source; }
  int most_users() const { return most_users_; }

  // Drops any unfinished batch. `relevant`, which may be null, must outlive this one.
  void Start(absl::Span<const int32_t> users, const ItemsByUser* relevant);
  // Does what it can without waiting for rows, and returns whether the rankings are complete.
  absl::StatusOr<bool> Advance();
  // In the order of the users.
  const std::vector<UserRanking>& rankings() const { return rankings_; }

 private:
  // One user's running sums for the loss.
  struct Softmax {
    void Add(absl::Span<const float> scores);

    float largest = -std::numeric_limits<float>::infinity();
    // Of e^(score - largest).
    double sum = 0;
    double relevant_scores = 0;
    int relevant_items = 0;
  };

  // The first pull is of the users, and each later one of a block of items.
  int Pulls() const;
  absl::Status Pull(int pull);
  absl::Status TakeUsers();
  absl::Status ScoreBlock(int32_t first_item);
  // Overwrites `scores`, which are those of the items from `first_item` on.
  void Consider(size_t place, int32_t first_item, absl::Span<float> scores);
  void Finish();

  const std::shared_ptr<const ClickHistory> history_;
  const int width_;
  const size_t top_;
  const int block_items_;
  const int most_users_;
  Device* const device_;
  Mirror<float> user_rows_;
  Mirror<float> item_rows_;
  Mirror<float> scores_;
  RowSource* source_ = nullptr;

  std::vector<int32_t> users_;
  const ItemsByUser* relevant_ = nullptr;
  int asked_ = 0;
  int taken_ = 0;
  // Until the last block, each `best` is a heap with the worst item on top.
  std::vector<UserRanking> rankings_;
  std::vector<Softmax> softmaxes_;
};

}  // namespace tandem
