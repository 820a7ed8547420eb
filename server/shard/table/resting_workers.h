// Under lockstep ticks, finds the resting workers that others wait for. A worker of a higher
// version has had a reply or an evaluation result that a resting one is yet to get, and that will
// end its rest. Any other may need it to pass ticks first. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "common/aggregate/frame_handler.h"

namespace tandem {

class RestingWorkers {
 public:
  // Says where a worker stands now. It is then prompted anew, even for ticks that it has been told.
  void Update(int rank, const WorkerClock& clock);
  // Appends an AdvanceClock for each worker that is newly waited for.
  void Prompt(FrameHandler::OutgoingFrames& out);

 private:
  struct Worker {
    WorkerClock clock;
    // The ticks that it has passed or has been told to pass.
    int64_t reach = 0;
  };
  // The workers at one version: the ticks that each has passed, and the reach and the rank of
  // those that rest.
  struct Group {
    std::multiset<int64_t> passed;
    std::set<std::pair<int64_t, int>> resting;
  };

  std::map<int, Worker> workers_;
  // By version, of which there are few at a time.
  std::map<int64_t, Group> groups_;
};

}  // namespace tandem
