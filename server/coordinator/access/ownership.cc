#include "server/coordinator/access/ownership.h"

#include <algorithm>
#include <set>
#include <string>

#include "common/base/status.h"

namespace tandem {

absl::Status CheckOwnership(const Caller& caller, AccessRule::Relation relation,
                            const JobStatus& job) {
  const bool is_named = std::ranges::count(job.shared_with(), caller.name) > 0;
  if (caller.Has(AccessRule::ADMIN) || (!job.owner().empty() && caller.name == job.owner()) ||
      (relation == AccessRule::SHARES && is_named))
    return absl::OkStatus();
  const std::string whose =
      job.owner().empty() ? " has no owner" : absl::StrCat(" belongs to ", job.owner());
  const char* who = job.owner().empty() ? "an administrator" : "its owner or an administrator";
  if (relation == AccessRule::OWNS) {
    return absl::PermissionDeniedError(
        absl::StrCat("job ", job.id(), whose, ", and only ", who, " may do that"));
  }
  return absl::PermissionDeniedError(absl::StrCat("job ", job.id(), whose, "; ", who,
                                                  " can let you in with `tandem share ", job.id(),
                                                  " ", caller.name, "`"));
}

absl::Status ChangeSharing(const ShareRequest& request, JobStatus& job) {
  constexpr size_t kMostNames = 1024;
  std::set<std::string> names(job.shared_with().begin(), job.shared_with().end());
  for (const std::string& name : request.add()) {
    RETURN_IF_ERROR(CheckHolderName(name));
    names.insert(name);
    if (names.size() > kMostNames)
      return Invalid("a job may be shared with at most ", kMostNames, " names");
  }
  for (const std::string& name : request.remove()) {
    RETURN_IF_ERROR(CheckHolderName(name));
    if (names.erase(name) == 0) return Invalid("job ", job.id(), " is not shared with ", name);
  }
  job.mutable_shared_with()->Assign(names.begin(), names.end());
  return absl::OkStatus();
}

}  // namespace tandem
