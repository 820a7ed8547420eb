// The WorkerKind of a submitted job: daemons that read its data and build its model.
#pragma once

#include "server/coordinator/job/worker_kind.h"

namespace tandem {

const WorkerKind& DaemonWorkers();

}  // namespace tandem
