#include "server/coordinator/job/findings.h"

#include <algorithm>
#include <set>

#include "common/base/status.h"
#include "common/checkpoint/checkpoint.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "common/schema/schema.h"

namespace tandem {
namespace {

uint64_t DigestOf(const TaskReport& report) { return report.findings().data_digest(); }

bool IsPlausible(const Layout& layout) {
  double total = 0;
  for (const Layout::Tensor& tensor : layout.tensors()) {
    double size = 1;
    for (const int64_t extent : tensor.shape()) {
      if (extent <= 0) return false;
      size *= static_cast<double>(extent);
    }
    total += size;
  }
  if (layout.has_table() && (layout.table().width() < 1 || layout.table().width() > 1024))
    return false;
  return total <= kMostParameters && ParameterCount(layout) > 0;
}

}  // namespace

absl::StatusOr<Schema> JoinSchemas(const Job& job, const Plan& plan,
                                   const std::vector<TaskReport>& reports) {
  if (HasGuests(job)) return Schema();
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

bool LacksPart(const Attempt& attempt) {
  for (int rank = 0; rank < attempt.part_digests_size(); ++rank) {
    if (attempt.part_digests(rank) != 0 && !TakesPart(attempt.plan().workers(rank))) return true;
  }
  return false;
}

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

std::string ModelMismatch(const std::string& worker, const Layout& own, const Layout& wanted) {
  if (own.SerializeAsString() == wanted.SerializeAsString()) return "";
  const std::string difference = FirstDifference(own, wanted);
  return absl::StrCat(
      "the model on worker ", worker, " is not the job's: ",
      difference.empty() ? "it trains other tensors, or has another table" : difference);
}

absl::Status JoinModels(const Job& job, const std::vector<TaskReport>& reports, Plan& plan) {
  const Layout& layout = reports[0].findings().layout();
  int64_t examples = 0;
  for (int rank = 0; rank < plan.workers_size(); ++rank) {
    const TaskReport::Findings& findings = reports[rank].findings();
    if (const std::string mismatch =
            ModelMismatch(plan.workers(rank).name(), findings.layout(), layout);
        !mismatch.empty())
      return Invalid(mismatch);
    if (!IsPlausible(layout) || findings.train_examples() <= 0 ||
        findings.train_examples() > int64_t{1} << 50) {
      return absl::InternalError(absl::StrCat("worker ", plan.workers(rank).name(),
                                              " reported a model that is impossible"));
    }
    if (rank == 0 || job.data().partitioned()) examples += findings.train_examples();
  }
  *plan.mutable_layout() = layout;
  plan.set_steps(PlannedSteps(job, examples));
  return absl::OkStatus();
}

}  // namespace tandem
