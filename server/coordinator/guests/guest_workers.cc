#include "server/coordinator/guests/guest_workers.h"

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>

#include "common/base/status.h"
#include "server/coordinator/job/daemon_workers.h"
#include "server/coordinator/job/findings.h"
#include "server/coordinator/job/job_run.h"

namespace tandem {
namespace {

// A guest has no data that the coordinator knows of. Its digest is that of its frozen tensors.
class Guests final : public WorkerKind {
 public:
  Rules RulesFor(const Job& job) const override {
    return {
        .queues = false,
        .found_by_name = true,
        .shrinks = true,
        .starts_without_failed_workers = false,
        // Each program needs the final model.
        .ends_without_laggards = false,
        // Programs start slowly, and each gets its own state back only if all start together.
        .resume_gather_seconds = 30,
        .max_seconds_without_workers = 600,
        .stores_model = job.model().guest().store(),
        // Under BSP each guest runs its own optimizer, and unlike machines may round differently.
        .checks_model_hash = !job.sync().has_bsp()};
  }

  bool MayServe(const MemberStatus& member, const std::string& job_id) const override {
    return member.role() != MemberStatus::WORKER || member.guest().job_id() == job_id;
  }

  // By the rank that each has asked for, and then by how long it has been there.
  void Order(Entries& workers) const override {
    std::ranges::stable_sort(workers, {}, [](const MemberRegistry::Entry* entry) {
      const MemberStatus::Guest& guest = entry->member.guest();
      return std::tuple(!guest.has_rank(), guest.rank(), entry->steady_since);
    });
  }

  absl::Status JoinData(JobRun& run) const override {
    AttemptState& state = run.state();
    const TaskReport::Findings& first = state.members.WorkerReport(0).findings();
    if (const std::optional<Manifest>& saved = state.resume_manifest) {
      // A checkpoint of release 0.2 counts a PyTorch model's large buffers as frozen tensors, so
      // its digest cannot be compared with a worker's.
      const bool covers_buffers = saved->guest_optimizer_bytes() == 0 && !saved->model_only() &&
                                  saved->layout().tensors_size() < first.layout().tensors_size();
      if (!covers_buffers && first.data_digest() != saved->data_digest()) {
        return Invalid("checkpoint ", state.attempt.checkpoint(),
                       " was trained with other frozen tensors than the first worker has; load or "
                       "seed them as before, or give the job another name");
      }
    }
    state.attempt.set_data_digest(first.data_digest());
    return absl::OkStatus();
  }

  // The job has no fixed length. Each worker that cannot start as the first one does is a joiner.
  void CompletePlan(JobRun& run) const override {
    AttemptState& state = run.state();
    Plan& plan = *state.attempt.mutable_plan();
    const TaskReport::Findings& first = state.members.WorkerReport(0).findings();
    plan.set_only_workers_hold_model(true);
    plan.set_constants_hash(first.data_digest());
    for (int rank = 0; rank < plan.workers_size(); ++rank) {
      const TaskReport::Findings& own = state.members.WorkerReport(rank).findings();
      Plan::Worker& worker = *plan.mutable_workers(rank);
      worker.set_lacks_constants(own.data_digest() != first.data_digest());
      if (worker.lacks_constants() ||
          (state.attempt.checkpoint().empty() && own.weights_hash() != first.weights_hash()))
        worker.set_standing(Plan::Worker::JOINER);
    }
  }

  absl::Status AdmitNewcomer(JobRun& run, int rank) const override {
    AttemptState& state = run.state();
    const TaskReport::Findings& own = state.members.WorkerReport(rank).findings();
    Plan::Worker& worker = *state.attempt.mutable_plan()->mutable_workers(rank);
    worker.set_lacks_constants(own.data_digest() != state.attempt.data_digest());
    return CheckModelOf(worker.name(), own.layout(), run.plan().layout());
  }
};

}  // namespace

const WorkerKind& WorkerKindOf(const Job& job) {
  static const Guests guests;
  return job.model().has_guest() ? guests : DaemonWorkers();
}

}  // namespace tandem
