// A stored ranking model at work: it tests, and recommends items. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/checkpoint/safetensors.h"
#include "proto/data.pb.h"
#include "worker/data/clicks.h"
#include "worker/learner/item_ranker.h"
#include "worker/sync/table/local_rows.h"

namespace tandem {

class Recommender {
 public:
  // `seen`, which may be null, has the clicks whose items are left out of their users' rankings.
  // `file` has a card, and `device` must outlive the recommender.
  static absl::StatusOr<std::unique_ptr<Recommender>> Create(const SafetensorsFile& file,
                                                             const Scan* seen, Device* device);

  // Its `examples` are the users who have an unseen item in `clicks`, and may be 0.
  absl::StatusOr<EvalPartial> Evaluate(const Scan& clicks, int top);

  // Passes `take` the best items of each distinct user of `users`, with the first row that has
  // the user, in the order of those rows.
  using Take = absl::FunctionRef<absl::Status(int64_t row, absl::Span<const ScoredItem> best)>;
  absl::Status Recommend(const Scan& users, int top, Take take);

  // As the training data spelled it.
  const std::string& NameOf(int32_t item) const;

 private:
  Recommender(SafetensorsFile file, ClickHistory history, Device* device);

  int width() const { return 1 + file_.card->model().ranking().machine().factors(); }
  // Those of the catalogue and of these users.
  absl::Status LoadRows(absl::Span<const int32_t> users);

  SafetensorsFile file_;
  std::shared_ptr<ClickHistory> history_;
  Device* device_;
  std::optional<LocalRows> rows_;
};

}  // namespace tandem
