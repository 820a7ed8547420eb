#include "server/shard/table/resting_workers.h"

#include <algorithm>

namespace tandem {

void RestingWorkers::Update(int rank, const WorkerClock& clock) {
  const auto [entry, fresh] = workers_.try_emplace(rank);
  Worker& worker = entry->second;
  if (!fresh) {
    const auto old = groups_.find(worker.clock.version());
    old->second.passed.extract(worker.clock.ticks());
    old->second.resting.erase({worker.reach, rank});
    if (old->second.passed.empty()) groups_.erase(old);
  }
  worker = {clock, clock.ticks()};
  Group& group = groups_[clock.version()];
  group.passed.insert(clock.ticks());
  if (clock.resting()) group.resting.emplace(worker.reach, rank);
}

void RestingWorkers::Prompt(FrameHandler::OutgoingFrames& out) {
  int64_t wanted = 0;
  for (auto& [version, group] : groups_) {
    wanted = std::max(wanted, *group.passed.rbegin());
    while (!group.resting.empty() && group.resting.begin()->first < wanted) {
      const int rank = group.resting.extract(group.resting.begin()).value().second;
      group.resting.emplace(workers_.at(rank).reach = wanted, rank);
      AdvanceClock& prompt = *Post(out, {rank}).mutable_advance_clock();
      prompt.set_ticks(wanted);
      prompt.set_version(version);
    }
  }
}

}  // namespace tandem
