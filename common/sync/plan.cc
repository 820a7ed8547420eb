#include "common/sync/plan.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/sync/layout.h"
#include "kernels/ops/portable.h"

namespace tandem {

void DealChunks(Plan& plan) {
  // A small model gets about a dozen chunks, which split evenly between 2, 3, 4 or 6 shards.
  const int64_t parameters = ParameterCount(plan.layout());
  const int64_t size = std::min<int64_t>(
      ops::DivideUp(parameters, int64_t{12} * kChunkAlignment) * kChunkAlignment, kLargestChunk);
  std::vector<int64_t> loads(plan.owners_size());
  const int64_t values = ValueCount(plan.layout());
  for (int64_t offset = 0; offset < values;) {
    const auto lightest = std::ranges::min_element(loads);
    Plan::Chunk& chunk = *plan.add_chunks();
    chunk.set_offset(offset);
    chunk.set_statistics(offset >= parameters);
    chunk.set_size(
        static_cast<int>(std::min(size, (chunk.statistics() ? values : parameters) - offset)));
    chunk.set_owner(static_cast<int>(lightest - loads.begin()));
    *lightest += chunk.size();
    offset += chunk.size();
  }
  while (plan.owners_size() > plan.chunks_size()) plan.mutable_owners()->RemoveLast();
}

int64_t PlannedSteps(const Job& job, int64_t train_examples) {
  const StopConfig& stop = job.stop();
  if (stop.has_epochs()) {
    const double steps = std::ceil(stop.epochs() * static_cast<double>(train_examples) /
                                   static_cast<double>(ExamplesPerStep(job)));
    return static_cast<int64_t>(
        std::min(steps, stop.has_steps() ? static_cast<double>(stop.steps()) : 1e9));
  }
  return stop.has_steps() || stop.has_seconds() || stop.has_target() ? stop.steps() : 1000;
}

uint64_t SeedFor(const Job& job, Draw draw) {
  return ops::SubSeed(job.seed(), static_cast<uint64_t>(draw));
}

}  // namespace tandem
