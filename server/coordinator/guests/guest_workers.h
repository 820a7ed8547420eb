// The WorkerKind of a job whose workers are guests: programs that bring their own model.
#pragma once

#include "server/coordinator/job/worker_kind.h"

namespace tandem {

// Chooses a job's WorkerKind: guests or daemons.
const WorkerKind& WorkerKindOf(const Job& job);

inline bool IsFoundByName(const Job& job) { return WorkerKindOf(job).RulesFor(job).found_by_name; }

}  // namespace tandem
