#include "server/coordinator/job/daemon_workers.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/placement/plan.h"
#include "common/schema/schema.h"
#include "server/coordinator/job/findings.h"
#include "server/coordinator/job/job_run.h"

namespace tandem {
namespace {

uint64_t DigestOf(const TaskReport& report) { return report.findings().data_digest(); }

// `reports` are by rank. An error names the worker whose data does not fit.
absl::StatusOr<Schema> JoinSchemas(const Job& job, const Plan& plan,
                                   const std::vector<TaskReport>& reports) {
  if (job.data().partitioned()) {
    Schema whole = reports[0].findings().schema();
    for (int rank = 1; rank < plan.workers_size(); ++rank) {
      RETURN_IF_ERROR(
          WithContext(absl::StrCat("the data on worker ", plan.workers(rank).name(),
                                   " does not go with that on worker ", plan.workers(0).name()),
                      Merge(reports[rank].findings().schema(), whole)));
    }
    return whole;
  }
  // The odd one out is the one that differs from most of the others.
  const auto usual = std::ranges::max_element(reports, {}, [&](const TaskReport& report) {
    return std::ranges::count(reports, DigestOf(report), DigestOf);
  });
  for (int rank = 0; rank < plan.workers_size(); ++rank) {
    if (DigestOf(reports[rank]) == DigestOf(*usual)) continue;
    return Invalid("the data on worker ", plan.workers(rank).name(),
                   " differs from the data on worker ",
                   plan.workers(static_cast<int>(usual - reports.begin())).name(),
                   "; give each the same files, or set data.partitioned");
  }
  return usual->findings().schema();
}

// Records in `attempt` the digests of the workers' `init` file and of the parts of partitioned
// data. Those of a checkpoint are there already, and must be the same.
absl::Status JoinDigests(const Job& job, const Plan& plan, const std::vector<TaskReport>& reports,
                         Attempt& attempt) {
  const uint64_t init = reports[0].findings().init_digest();
  if (init != 0 && attempt.init_digest() != 0 && init != attempt.init_digest()) {
    return Invalid("checkpoint ", attempt.checkpoint(), " started from other weights than ",
                   job.init(), " has now; put that file back to go on, or start a new job");
  }
  if (init != 0) attempt.set_init_digest(init);
  if (!job.data().partitioned()) return absl::OkStatus();
  std::multiset<uint64_t> missing(attempt.part_digests().begin(), attempt.part_digests().end());
  // Another number of parts is a change that the user has asked for.
  const bool comparable =
      std::ssize(missing) == plan.workers_size() || std::ssize(missing) == job.workers();
  int stranger = 0;
  attempt.clear_part_digests();
  for (int rank = 0; rank < plan.workers_size(); ++rank) {
    attempt.add_part_digests(DigestOf(reports[rank]));
    if (missing.extract(DigestOf(reports[rank])).empty()) stranger = rank;
  }
  if (!comparable || missing.empty()) return absl::OkStatus();
  return Invalid("checkpoint ", attempt.checkpoint(), " was trained on other data than worker ",
                 plan.workers(stranger).name(),
                 " has; set the data back, or export the model and start a new job with `init`");
}

// Notes that the newcomer of that rank has the part with `digest`. It is refused if it would take
// the place of a lost part with another; beyond those places, it may bring a part of its own.
bool AdmitPart(int rank, uint64_t digest, Attempt& attempt) {
  auto& parts = *attempt.mutable_part_digests();
  parts.Resize(attempt.plan().workers_size(), 0);
  for (int other = 0; other < parts.size(); ++other) {
    if (parts[other] != digest || TakesPart(attempt.plan().workers(other))) continue;
    parts.SwapElements(rank, other);
    return true;
  }
  return parts[rank] == 0;
}

class Daemons final : public WorkerKind {
 public:
  Rules RulesFor(const Job& job) const override {
    return {.starts_without_failed_workers = !job.data().partitioned()};
  }

  bool MayServe(const MemberStatus& member, const std::string& /*job_id*/) const override {
    return !member.has_guest();
  }

  void Order(Entries& workers) const override {
    std::ranges::stable_sort(
        workers, {}, [](const MemberRegistry::Entry* entry) { return entry->member.name(); });
  }

  absl::Status JoinData(JobRun& run) const override {
    Attempt& attempt = run.state().attempt;
    const std::vector<TaskReport> reports = run.state().members.WorkerReports();
    ASSIGN_OR_RETURN(Schema joined, JoinSchemas(run.job(), run.plan(), reports));
    const uint64_t digest = run.job().data().partitioned() ? 0 : DigestOf(reports[0]);
    if (attempt.checkpoint().empty()) {
      *attempt.mutable_schema() = std::move(joined);
      attempt.set_data_digest(digest);
    } else if (digest != attempt.data_digest()) {
      return Invalid("checkpoint ", attempt.checkpoint(),
                     " was trained on other data; set the data back, or export the model and start "
                     "a new job with `init`");
    }
    return JoinDigests(run.job(), run.plan(), reports, attempt);
  }

  void CompletePlan(JobRun& run) const override {
    int64_t examples = 0;
    for (const TaskReport& report : run.state().members.WorkerReports()) {
      if (examples == 0 || run.job().data().partitioned())
        examples += report.findings().train_examples();
    }
    run.state().attempt.mutable_plan()->set_steps(PlannedSteps(run.job(), examples));
  }

  // The model follows from the data, so a worker with another model has other data.
  absl::Status AdmitNewcomer(JobRun& run, int rank) const override {
    Attempt& attempt = run.state().attempt;
    const std::string& name = run.plan().workers(rank).name();
    const TaskReport& report = run.state().members.WorkerReport(rank);
    if (CheckModelOf(name, report.findings().layout(), run.plan().layout()).ok() &&
        (run.job().data().partitioned() ? AdmitPart(rank, DigestOf(report), attempt)
                                        : DigestOf(report) == attempt.data_digest()))
      return absl::OkStatus();
    return Invalid("worker ", name, ": its data differs from the job's");
  }
};

}  // namespace

const WorkerKind& DaemonWorkers() {
  static const Daemons kind;
  return kind;
}

}  // namespace tandem
