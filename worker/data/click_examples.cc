#include "worker/data/click_examples.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "common/base/status.h"
#include "common/placement/plan.h"
#include "kernels/ops/portable.h"
#include "spdlog/spdlog.h"
#include "worker/data/clicks.h"
#include "worker/data/order.h"

namespace tandem {
namespace {

// The item at `place` among those that the ascending list `seen` lacks.
int32_t UnseenItemAt(absl::Span<const int32_t> seen, int32_t place) {
  const auto indices = std::views::iota(0, static_cast<int32_t>(seen.size()));
  // seen[i] - i unseen items come before seen[i].
  const auto passed =
      std::ranges::partition_point(indices, [&](int32_t i) { return seen[i] - i <= place; });
  return place + static_cast<int32_t>(passed - indices.begin());
}

class ClickExamples final : public Dataset {
 public:
  ClickExamples(std::shared_ptr<const ClickHistory> history, int candidates)
      : history_(std::move(history)), candidates_(candidates) {}

  int64_t size() const override { return history_->seen.pairs(); }
  int64_t most_entries() const override { return 2 * candidates_; }

  absl::Status Read(int64_t index, std::optional<uint64_t> noise, Example& example) const override {
    const int32_t user = history_->seen.UserOfPair(index);
    const absl::Span<const int32_t> seen = history_->seen.Of(user);
    const uint64_t unseen = history_->catalogue.size() - seen.size();
    example.keys.clear();
    for (int candidate = 0; candidate < candidates_; ++candidate) {
      // A user who has seen everything has no negatives, and the click then has no gradient.
      int32_t item = history_->seen.ItemOfPair(index);
      if (candidate > 0 && unseen > 0) {
        const uint64_t draw = ops::SubSeed(noise.value_or(index), candidate);
        item = UnseenItemAt(seen, static_cast<int32_t>(draw % unseen));
      }
      example.keys.push_back(history_->users.keys()[user]);
      example.keys.push_back(history_->catalogue.keys()[item]);
    }
    example.values.assign(example.keys.size(), 1);
    example.indices.clear();
    example.label = 0;
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<const ClickHistory> history_;
  int candidates_;
};

// Leaves each user's first click on each item, oldest first. Equal times keep the file's order.
void OrderFirstClicks(const Job& job, bool has_time, std::vector<Click>& clicks) {
  if (!has_time && !job.data().holdout_last()) {
    for (int64_t i = 0; i < std::ssize(clicks); ++i) {
      clicks[i].time =
          static_cast<double>(Permute(i, std::ssize(clicks), SeedFor(job, Draw::kHoldOut)));
    }
  }
  std::ranges::stable_sort(clicks, {}, &Click::time);
  absl::flat_hash_set<std::pair<int32_t, int32_t>> pairs;
  size_t kept = 0;
  for (const Click& click : clicks) {
    if (pairs.emplace(click.user, click.item).second) clicks[kept++] = click;
  }
  clicks.resize(kept);
}

// How many of `count` clicks are held out. One always stays.
int64_t ClicksToHoldOut(const DataConfig& config, int64_t count) {
  const int64_t wanted = config.has_holdout_items()
                             ? config.holdout_items()
                             : std::llround(config.holdout() * static_cast<double>(count));
  return std::min(std::max<int64_t>(wanted, 1), count - 1);
}

// Removes the latest of `clicks`, which are oldest first, and returns them.
std::vector<Click> TakeLatest(const DataConfig& config, int32_t users, std::vector<Click>& clicks) {
  const bool per_user = config.split() == DataConfig::PER_USER;
  // By user, or for all together.
  std::vector<int64_t> to_keep(per_user ? users : 1);
  for (const Click& click : clicks) ++to_keep[per_user ? click.user : 0];
  for (int64_t& count : to_keep) count -= ClicksToHoldOut(config, count);
  std::vector<Click> latest;
  size_t kept = 0;
  for (const Click& click : clicks) {
    if (to_keep[per_user ? click.user : 0]-- > 0) {
      clicks[kept++] = click;
    } else {
      latest.push_back(click);
    }
  }
  clicks.resize(kept);
  return latest;
}

// Keeps at most eval.users, in an order that gives the workers' shares an equal load.
void ChooseTestUsers(const Job& job, std::vector<int32_t>& users) {
  std::vector<int32_t> chosen(std::min<size_t>(users.size(), job.eval().users()));
  for (int64_t i = 0; i < std::ssize(chosen); ++i)
    chosen[i] = users[Permute(i, std::ssize(users), SeedFor(job, Draw::kHoldOut))];
  users = std::move(chosen);
}

}  // namespace

absl::Status BindClicks(const Job& job, const Scan& train, const Scan* test, JobData& data) {
  const DataConfig& config = job.data();
  ASSIGN_OR_RETURN(ClickHistory empty, ClickHistory::ForSchema(data.schema));
  const auto history = std::make_shared<ClickHistory>(std::move(empty));
  if (history->catalogue.size() < 2)
    return Invalid(config.train(), " has nothing to learn: every click is on one item");
  ASSIGN_OR_RETURN(std::vector<Click> clicks, history->Read(train));
  if (std::ranges::any_of(clicks, [](const Click& click) { return click.item < 0; }))
    return Invalid(config.train(), " has items that the job did not start with");
  const int32_t training_users = history->users.size();
  std::vector<Click> test_clicks;
  if (test != nullptr) {
    ASSIGN_OR_RETURN(test_clicks, history->Read(*test));
  } else {
    const bool has_time = train.schema.clicks().has_time();
    if (config.split() == DataConfig::GLOBAL && !has_time && !config.holdout_last()) {
      return Invalid("data.split is GLOBAL, and ", config.train(),
                     " has no time; set data.time, or if the rows are in the order of time, "
                     "data.holdout_last");
    }
    OrderFirstClicks(job, has_time, clicks);
    test_clicks = TakeLatest(config, training_users, clicks);
  }
  history->seen = ItemsByUser(std::move(clicks));

  const auto ranking_test = std::make_shared<RankingTest>(history, std::move(test_clicks));
  if (ranking_test->users.empty()) {
    return test != nullptr
               ? Invalid("every click in ", config.test(),
                         " is in the training data too, so there is nothing to test")
               : Invalid("no user in ", config.train(),
                         " has two items, so none can be held out; check data.user and data.item");
  }
  const size_t testable = ranking_test->users.size();
  ChooseTestUsers(job, ranking_test->users);
  spdlog::info("training has {} clicks of {} users on {} items; the test has {} of {} users{}",
               history->seen.pairs(), training_users, history->catalogue.size(),
               ranking_test->relevant.pairs(), testable,
               ranking_test->users.size() < testable
                   ? absl::StrCat(", of whom ", job.eval().users(), " are tested (see eval.users)")
                   : "");

  // The loss takes the candidates for classes, of which the first is right.
  data.shape.candidates = data.shape.classes = 1 + job.model().ranking().negatives();
  data.train = std::make_shared<ClickExamples>(history, data.shape.candidates);
  data.ranking_test = ranking_test;
  return absl::OkStatus();
}

}  // namespace tandem
