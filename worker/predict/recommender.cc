#include "worker/predict/recommender.h"

#include <utility>
#include <vector>

#include "common/base/status.h"
#include "spdlog/spdlog.h"
#include "worker/data/examples.h"
#include "worker/device/prepare_device.h"
#include "worker/learner/ranking_evaluation.h"
#include "worker/predict/stored_rows.h"

namespace tandem {

Recommender::Recommender(SafetensorsFile file, ClickHistory history, Device* device)
    : file_(std::move(file)),
      history_(std::make_shared<ClickHistory>(std::move(history))),
      device_(device) {}

absl::StatusOr<std::unique_ptr<Recommender>> Recommender::Create(const SafetensorsFile& file,
                                                                 const Scan* seen, Device* device) {
  absl::StatusOr<ClickHistory> history = ClickHistory::ForSchema(file.card->schema());
  RETURN_IF_ERROR(WithContext(file.path.string(), history.status()));
  if (seen != nullptr) {
    ASSIGN_OR_RETURN(std::vector<Click> clicks, history->Read(*seen));
    std::erase_if(clicks, [](const Click& click) { return click.item < 0; });
    history->seen = ItemsByUser(std::move(clicks));
  }
  ASSIGN_OR_RETURN(const DataShape shape, ShapeOf(file.card->schema(), 0));
  RETURN_IF_ERROR(PrepareDevice(*device, file.card->model(), shape, Job::FP32).status());
  return std::unique_ptr<Recommender>(new Recommender(file, *std::move(history), device));
}

absl::Status Recommender::LoadRows(absl::Span<const int32_t> users) {
  absl::flat_hash_set<uint64_t> keys(history_->catalogue.keys().begin(),
                                     history_->catalogue.keys().end());
  for (const int32_t user : users) keys.insert(history_->users.keys()[user]);
  Layout::Table layout;
  layout.set_width(width());
  ASSIGN_OR_RETURN(Table table, LoadStoredRows(file_, layout, keys));
  const auto unknown = std::ranges::count_if(users, [&](int32_t user) {
    return !table.store().Find(history_->users.keys()[user]).has_value();
  });
  if (unknown > 0) {
    spdlog::warn("{} of the {} users have no row in the model, and get the items of most weight",
                 unknown, users.size());
  }
  rows_.emplace(std::move(table));
  return absl::OkStatus();
}

absl::StatusOr<EvalPartial> Recommender::Evaluate(const Scan& clicks, int top) {
  ASSIGN_OR_RETURN(std::vector<Click> test_clicks, history_->Read(clicks));
  const auto test = std::make_shared<RankingTest>(history_, std::move(test_clicks));
  RETURN_IF_ERROR(LoadRows(test->users));
  Arena arena(device_);
  RankingEvaluation evaluation(test, width(), top, arena);
  RETURN_IF_ERROR(arena.status());
  evaluation.SetSource(&*rows_);
  ASSIGN_OR_RETURN(const std::optional<EvalPartial> result, evaluation.Run());
  return *result;
}

absl::Status Recommender::Recommend(const Scan& users, int top, Take take) {
  ASSIGN_OR_RETURN(const std::vector<Click> rows, history_->Read(users));
  std::vector<int32_t> distinct;
  std::vector<int64_t> first_rows;
  std::vector<bool> is_listed(history_->users.size());
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    if (is_listed[rows[row].user]) continue;
    is_listed[rows[row].user] = true;
    distinct.push_back(rows[row].user);
    first_rows.push_back(row);
  }
  RETURN_IF_ERROR(LoadRows(distinct));
  Arena arena(device_);
  ItemRanker ranker(history_, width(), top, arena);
  RETURN_IF_ERROR(arena.status());
  ranker.SetSource(&*rows_);
  for (size_t done = 0; done < distinct.size();) {
    ranker.Start(absl::MakeSpan(distinct).subspan(done, ranker.most_users()), nullptr);
    RETURN_IF_ERROR(ranker.Advance().status());
    for (const UserRanking& ranking : ranker.rankings())
      RETURN_IF_ERROR(take(first_rows[done++], ranking.best));
  }
  return absl::OkStatus();
}

const std::string& Recommender::NameOf(int32_t item) const {
  const Schema& schema = file_.card->schema();
  return schema.columns(schema.clicks().item()).values(history_->name_places[item]);
}

}  // namespace tandem
