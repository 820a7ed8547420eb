#include "common/placement/plan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/layout/layout.h"
#include "kernels/ops/portable.h"

namespace tandem {

namespace {

// Enough chunks for each owner and lane to keep a chain of hops busy, but no tiny ones.
void DealToWorkers(Plan& plan) {
  const int lanes = std::max(plan.levels(), 1);
  const int64_t slots = int64_t{plan.workers_size()} * lanes;
  const int64_t parameters = ParameterCount(plan.layout());
  const int64_t values = ValueCount(plan.layout());
  const int64_t blocks = ops::DivideUp<int64_t>(parameters, kChunkAlignment);
  const int64_t most =
      std::clamp<int64_t>(blocks / (32 * slots), 8, kLargestChunk / kChunkAlignment);
  const int64_t count = std::min(slots * ops::DivideUp(blocks, slots * most), blocks);
  for (int64_t offset = 0, i = 0; offset < values; ++i) {
    Plan::Chunk& chunk = *plan.add_chunks();
    chunk.set_offset(offset);
    chunk.set_statistics(offset >= parameters);
    chunk.set_size(static_cast<int>(
        chunk.statistics()
            ? std::min<int64_t>(kLargestChunk, values - offset)
            : std::min((blocks / count + (i < blocks % count ? 1 : 0)) * kChunkAlignment,
                       parameters - offset)));
    chunk.set_lane(static_cast<int>(i % lanes));
    chunk.set_owner(static_cast<int>(i / lanes % plan.workers_size()));
    offset += chunk.size();
  }
}

// `heir` gives an owner's new index, if it stays. Only those in `owners` get chunks.
void Redeal(const std::vector<int>& owners, absl::FunctionRef<std::optional<int>(int)> heir,
            Plan& plan) {
  std::map<int, int64_t> loads;
  for (const int owner : owners) loads[owner] = 0;
  std::vector<Plan::Chunk*> orphans;
  for (Plan::Chunk& chunk : *plan.mutable_chunks()) {
    if (const std::optional<int> owner = heir(chunk.owner())) {
      chunk.set_owner(*owner);
      loads[*owner] += chunk.size();
    } else {
      orphans.push_back(&chunk);
    }
  }
  const std::map<int, int64_t> kept = loads;
  const auto lightest = [&] {
    return std::ranges::min(owners, {}, [&](int owner) { return loads[owner]; });
  };
  const auto move = [&](Plan::Chunk& chunk, int to) {
    chunk.set_owner(to);
    chunk.set_since(plan.generation());
    loads[to] += chunk.size();
  };
  for (Plan::Chunk* chunk : orphans) move(*chunk, lightest());
  for (Plan::Chunk& chunk : *plan.mutable_chunks()) {
    const int to = lightest();
    if (kept.at(to) > 0 || loads[chunk.owner()] - loads[to] <= chunk.size()) continue;
    loads[chunk.owner()] -= chunk.size();
    move(chunk, to);
  }
  plan.set_only_workers_hold_model(true);
}

}  // namespace

int CubeSide(int workers, int levels) {
  const auto side = static_cast<int>(std::lround(std::pow(workers, 1.0 / levels)));
  return side > 1 && std::lround(std::pow(side, levels)) == workers ? side : 0;
}

void DealChunks(Plan& plan) {
  if (WorkersOwn(plan)) return DealToWorkers(plan);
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
  while (plan.owners_size() > std::max(plan.chunks_size(), TableShards(plan)))
    plan.mutable_owners()->RemoveLast();
}

void MoveChunks(const std::vector<Plan::Owner>& owners, Plan& plan) {
  std::vector<int> indices(owners.size());
  std::iota(indices.begin(), indices.end(), 0);
  const auto heir = [&](int old) -> std::optional<int> {
    const auto owner = std::ranges::find(owners, plan.owners(old).ticket(), &Plan::Owner::ticket);
    return owner == owners.end() ? std::nullopt
                                 : std::optional(static_cast<int>(owner - owners.begin()));
  };
  Redeal(indices, heir, plan);
  plan.mutable_owners()->Assign(owners.begin(), owners.end());
}

void MoveChunksAmongWorkers(Plan& plan) {
  Redeal(
      RanksTakingPart(plan),
      [&](int rank) { return TakesPart(plan.workers(rank)) ? std::optional(rank) : std::nullopt; },
      plan);
}

std::vector<int> RanksTakingPart(const Plan& plan) {
  std::vector<int> ranks;
  for (int rank = 0; rank < plan.workers_size(); ++rank) {
    if (TakesPart(plan.workers(rank))) ranks.push_back(rank);
  }
  return ranks;
}

std::optional<int> RelayOf(const Plan& plan, int rank) {
  for (int relay = 0; relay < plan.relays_size() && TakesPart(plan.workers(rank)); ++relay) {
    if (plan.relays(relay).site() == plan.workers(rank).site()) return relay;
  }
  return std::nullopt;
}

std::vector<int> RanksOfRelay(const Plan& plan, int relay) {
  std::vector<int> ranks = RanksTakingPart(plan);
  std::erase_if(ranks, [&](int rank) { return RelayOf(plan, rank) != relay; });
  return ranks;
}

Turn TurnOf(const Plan& plan, int rank) {
  const std::vector<int> ranks = RanksTakingPart(plan);
  return {static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin()),
          static_cast<int>(ranks.size())};
}

void CutFragments(const Job& job, Plan& plan) {
  if (job.sync().has_bsp() || job.sync().has_local_sgd()) return;
  const SyncConfig::Overlap& overlap = job.sync().has_osp() ? job.sync().osp() : job.sync().losp();
  const int64_t wanted = overlap.has_fragments()
                             ? overlap.fragments()
                             : std::min<int64_t>(ParameterCount(plan.layout()) / 8'000'000, 4);
  const int64_t chunks = plan.chunks_size();
  plan.set_fragments(static_cast<int>(std::max<int64_t>(std::min(wanted, chunks), 1)));
  for (int i = 0; i < chunks; ++i)
    plan.mutable_chunks(i)->set_fragment(static_cast<int>(int64_t{i} * plan.fragments() / chunks));
}

std::vector<int> ChunksOfRound(const Plan& plan, int64_t round) {
  std::vector<int> chunks;
  for (int i = 0; i < plan.chunks_size(); ++i) {
    if (plan.chunks(i).fragment() == round % Fragments(plan)) chunks.push_back(i);
  }
  return chunks;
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
