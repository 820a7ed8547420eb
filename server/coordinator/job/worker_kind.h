// All that the coordinator does differently for the two kinds of workers: daemons, which build a
// model of the zoo for any job, and guests, which are programs that bring one job's model.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "server/coordinator/cluster/wiring.h"

namespace tandem {

class JobRun;

// Implementations have no state.
class WorkerKind {
 public:
  struct Rules {
    // The job waits until earlier jobs have got their workers.
    bool queues = true;
    // Its workers find it by its name, and nobody submits or resumes it.
    bool found_by_name = false;
    // Once it has trained, it goes on with any number of workers, unless it sets `min_workers`.
    bool shrinks = false;
    // A worker that fails before training is left out, and the others start without it.
    bool starts_without_failed_workers = true;
    // It ends, or halts, without a worker that lags far behind.
    bool ends_without_laggards = true;
    // How long it waits for more workers, when it has enough to resume from a checkpoint.
    double resume_gather_seconds = 2;
    // It fails after this long with none of its workers up.
    std::optional<double> max_seconds_without_workers;
    // Its final model is stored, and must have the hash that every worker reports.
    bool stores_model = true;
    bool checks_model_hash = true;
  };

  virtual ~WorkerKind() = default;

  virtual Rules RulesFor(const Job& job) const = 0;
  virtual bool MayServe(const MemberStatus& member, const std::string& job_id) const = 0;
  // Puts first the workers who should get the lowest ranks.
  virtual void Order(Entries& workers) const = 0;

  // All the first workers are LOADED. Sets the attempt's schema and digest, or compares the latter
  // with the checkpoint's.
  virtual absl::Status JoinData(JobRun& run) const = 0;
  // All the first workers are READY, and the plan has their layout. Sets its length and says who
  // holds the model.
  virtual void CompletePlan(JobRun& run) const = 0;
  // A later worker is READY. An error says why it cannot join.
  virtual absl::Status AdmitNewcomer(JobRun& run, int rank) const = 0;
};

}  // namespace tandem
