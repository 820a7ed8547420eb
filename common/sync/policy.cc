#include "common/sync/policy.h"

#include <algorithm>

namespace tandem {

Policy Policy::From(const SyncConfig& config) {
  if (config.has_bsp()) return {.pushes_gradients = true, .merge_after = 0};
  if (config.has_local_sgd()) {
    const SyncConfig::LocalSgd& local = config.local_sgd();
    return {.min_steps = local.period(),
            .max_steps = local.period(),
            .merge_after = 0,
            .keep = static_cast<float>(local.keep())};
  }
  const SyncConfig::Overlap& overlap = config.has_osp() ? config.osp() : config.losp();
  const int max_steps =
      overlap.has_max_steps()
          ? overlap.max_steps()
          : std::max({overlap.max_steps(), overlap.min_steps(), overlap.merge_after()});
  return {.min_steps = std::min(overlap.min_steps(), max_steps),
          .max_steps = max_steps,
          .merge_after =
              overlap.has_merge_after() ? std::optional(overlap.merge_after()) : std::nullopt,
          .compensation = config.has_osp() ? 0 : static_cast<float>(overlap.compensation()),
          .keep = static_cast<float>(overlap.keep())};
}

}  // namespace tandem
