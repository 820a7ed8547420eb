// Early returns on errors, and the one mapping from an error to an exit status.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expression)                                             \
  do {                                                                          \
    if (absl::Status status_to_return = (expression); !status_to_return.ok()) { \
      return status_to_return;                                                  \
    }                                                                           \
  } while (false)

#define TANDEM_JOIN_NAMES(a, b) a##b
#define TANDEM_JOIN(a, b) TANDEM_JOIN_NAMES(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TANDEM_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                               \
  if (!result.ok()) return result.status();                 \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define ASSIGN_OR_RETURN(target, expression) \
  TANDEM_ASSIGN_OR_RETURN(TANDEM_JOIN(result_, __LINE__), target, expression)

namespace tandem {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Puts "`context`: " before an error's message.
inline absl::Status WithContext(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return absl::Status(status.code(), absl::StrCat(context, ": ", status.message()));
}

// Whether the cause lies in what the user gave, as opposed to a failure on the way.
inline bool IsBadInput(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsNotFound(status) ||
         absl::IsFailedPrecondition(status) || absl::IsPermissionDenied(status) ||
         absl::IsAlreadyExists(status);
}

inline int ExitStatus(const absl::Status& status) {
  if (status.ok()) return 0;
  return IsBadInput(status) ? 2 : 1;
}

}  // namespace tandem
