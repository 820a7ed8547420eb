// A fake worker's use of a table. It shares its keys with others, and has one column of their rows
// to itself. So it can count its own updates in each row that it pulls.
#pragma once

#include <climits>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/aggregate/policy.h"
#include "common/base/status.h"
#include "common/placement/plan.h"
#include "worker/sync/table/table_client.h"

namespace tandem {

class FakeLookups {
 public:
  static constexpr int kWidth = 8;

  // No two in one job have the same `serial`.
  FakeLookups(const Job& job, int serial, RowSource* source)
      : source_(source),
        staleness_(Staleness(job)),
        // Under a quorum, a relay's cache knows nothing of the pushes that went straight to a
        // shard.
        may_lack_(job.plan().has_libra() && Policy::From(job).has_quorum ? INT_MAX : staleness_),
        gradient_(kStep * static_cast<float>(job.workers())),
        serial_(serial) {}

  // This and Test return false while rows are awaited.
  absl::StatusOr<bool> Ready() {
    for (; asked_ <= steps_ + staleness_; ++asked_)
      RETURN_IF_ERROR(source_->Pull(Use::kTraining, KeysOf(asked_)));
    return source_->Ready(Use::kTraining);
  }

  absl::Status Step() {
    const std::vector<uint64_t> keys = KeysOf(steps_++);
    RETURN_IF_ERROR(Check(Use::kTraining, keys, may_lack_));
    std::vector<float> gradient(keys.size() * kWidth);
    for (size_t i = 0; i < keys.size(); ++i) {
      gradient[i * kWidth + serial_ % kWidth] = gradient_;
      ++updates_[keys[i]];
    }
    return source_->Push(gradient.data(), 0);
  }

  absl::StatusOr<bool> Test(int64_t round) {
    std::vector<uint64_t> keys;
    for (const auto& [key, count] : updates_) keys.push_back(key);
    if (std::exchange(testing_, round) != round) {
      source_->Forget(Use::kTest);
      RETURN_IF_ERROR(source_->Pull(Use::kTest, keys));
    }
    if (!source_->Ready(Use::kTest)) return false;
    testing_.reset();
    RETURN_IF_ERROR(Check(Use::kTest, keys, 0));
    return true;
  }

 private:
  using Use = RowSource::Use;
  // With four workers, the gradient is too large for a relay's registers.
  static constexpr float kStep = 2;

  // A cold key, and hot ones that drift.
  std::vector<uint64_t> KeysOf(uint64_t step) const {
    const uint64_t first = uint64_t{100000} * (serial_ / kWidth);
    const uint64_t hot = first + step / 70 * 4;
    return {first + 1000 + step, hot, hot + 1, hot + 2, hot + 3};
  }

  absl::Status Check(Use use, const std::vector<uint64_t>& keys, int may_lack) {
    std::vector<float> rows(keys.size() * kWidth);
    source_->Take(use, rows.data());
    for (size_t i = 0; i < keys.size(); ++i) {
      const float found = -rows[i * kWidth + serial_ % kWidth] / kStep;
      const auto made = static_cast<float>(updates_[keys[i]]);
      if (!(found < made + 0.01 && found > made - static_cast<float>(may_lack) - 0.01))
        return absl::InternalError(
            absl::StrCat("row ", keys[i], " holds ", found, " of its ", made, " updates"));
    }
    return absl::OkStatus();
  }

  RowSource* source_;
  int staleness_;
  int may_lack_;
  float gradient_;
  int serial_;
  int steps_ = 0;
  int asked_ = 0;
  // The round of the test whose rows are awaited.
  std::optional<int64_t> testing_;
  std::map<uint64_t, int> updates_;
};

}  // namespace tandem
