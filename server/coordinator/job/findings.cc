#include "server/coordinator/job/findings.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/checkpoint/checkpoint.h"
#include "common/layout/layout.h"

namespace tandem {
namespace {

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

absl::Status CheckModelOf(const std::string& worker, const Layout& own, const Layout& wanted) {
  if (own.SerializeAsString() == wanted.SerializeAsString()) return absl::OkStatus();
  const std::string difference = FirstDifference(own, wanted);
  return Invalid("the model on worker ", worker, " is not the job's: ",
                 difference.empty() ? "it trains other tensors, or has another table" : difference);
}

absl::Status JoinModels(const std::vector<TaskReport>& reports, Plan& plan) {
  const Layout& layout = reports[0].findings().layout();
  for (int rank = 0; rank < plan.workers_size(); ++rank) {
    const TaskReport::Findings& findings = reports[rank].findings();
    RETURN_IF_ERROR(CheckModelOf(plan.workers(rank).name(), findings.layout(), layout));
    if (!IsPlausible(layout) || findings.train_examples() <= 0 ||
        findings.train_examples() > int64_t{1} << 50) {
      return absl::InternalError(absl::StrCat("worker ", plan.workers(rank).name(),
                                              " reported a model that is impossible"));
    }
  }
  *plan.mutable_layout() = layout;
  return absl::OkStatus();
}

}  // namespace tandem
