#include "common/aggregate/policy.h"

#include <algorithm>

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

}  // namespace

Policy Policy::From(const Job& job) {
  const SyncConfig& sync = job.sync();
  Policy policy = AsWritten(sync);
  // A hop and a part of partitioned data each need every worker.
  policy.has_quorum = policy.quorum < 1 && !policy.merge_after.has_value() && !WorkersOwn(job) &&
                      !job.data().partitioned();
  policy.screens_updates = sync.screen_updates() && !policy.pushes_gradients;
  return policy;
}

}  // namespace tandem
