#include "common/aggregate/policy.h"

#include <algorithm>
#include <cmath>

#include "common/placement/plan.h"

namespace tandem {

namespace {

Policy AsWritten(const SyncConfig& config) {
  if (config.has_bsp()) return {.pushes_gradients = true, .merge_after = 0};
  if (config.has_local_sgd()) {
    const SyncConfig::LocalSgd& local = config.local_sgd();
    return {.min_steps = local.period(),
            .max_steps = local.period(),
            .merge_after = 0,
            .keep = static_cast<float>(local.keep())};
  }
  const SyncConfig::Overlap& overlap = config.has_osp() ? config.osp() : config.losp();
  const bool automatic = !overlap.has_min_steps() && !overlap.has_merge_after();
  const int max_steps = overlap.has_max_steps()
                            ? overlap.max_steps()
                            : std::max({automatic ? 256 : overlap.max_steps(), overlap.min_steps(),
                                        overlap.merge_after()});
  return {.min_steps = std::min(overlap.min_steps(), max_steps),
          .max_steps = max_steps,
          .merge_after =
              overlap.has_merge_after() ? std::optional(overlap.merge_after()) : std::nullopt,
          .compensation = config.has_osp() ? 0 : static_cast<float>(overlap.compensation()),
          .keep = static_cast<float>(overlap.keep()),
          .automatic_period = automatic,
          .quorum = overlap.quorum()};
}

// No more workers than this have been measured, so the rules below go no further.
constexpr double kMostWorkers = 8;
constexpr double kShortRound = 6;
constexpr double kSparse = 0.1;

}  // namespace

// AdamW divides by the gradient's noise. BSP's mean gradient has less of it than a worker's own, so
// BSP takes longer steps than the mean of the workers' steps, the more so the more workers there
// are.
Policy Policy::From(const Job& job) {
  const SyncConfig& sync = job.sync();
  Policy policy = AsWritten(sync);
  // A hop, a table's clock and a part of partitioned data each need every worker.
  policy.has_quorum = policy.quorum < 1 && !policy.merge_after.has_value() && !WorkersOwn(job) &&
                      !HasTable(job.model()) && !job.data().partitioned();
  policy.screens_updates = sync.screen_updates() && !policy.pushes_gradients;
  const bool scales = !job.optimizer().has_sgd() &&
                      (sync.has_losp() || sync.kind_case() == SyncConfig::KIND_NOT_SET);
  if (!scales || sync.has_outer()) policy.outer_rate = sync.outer().rate();
  if (scales && !sync.losp().has_keep()) {
    policy.keep =
        static_cast<float>(1 / std::sqrt(2 * std::clamp<double>(job.workers(), 2, kMostWorkers)));
  }
  return policy;
}

float Policy::OuterRate(absl::Span<const int64_t> samples, int batch_size, double density) const {
  if (outer_rate.has_value()) return *outer_rate;
  double sum = 0;
  double squares = 0;
  for (const int64_t count : samples) {
    sum += static_cast<double>(count);
    squares += static_cast<double>(count) * static_cast<double>(count);
  }
  // Any higher rate makes dense updates much worse: 1.32 adds 0.26 to the loss of tiny_gpt.
  if (sum == 0 || density > kSparse) return 1;
  // As many equal workers as would give a mean of the same noise.
  const double workers = std::min(sum * sum / squares, kMostWorkers);
  // In a long round each worker goes most of the way by itself, and a rate above 1.5 then
  // overshoots by more each time.
  const double steps = squares / sum / batch_size;
  return static_cast<float>(std::pow(workers, 0.4 * std::min(kShortRound / steps, 1.0)));
}

}  // namespace tandem
