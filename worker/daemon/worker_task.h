// One job on a worker, from loading its data to handing in its model, on a thread of its own.
#pragma once

#include <memory>

#include "common/membership/task.h"
#include "common/net/exchange_service.h"
#include "kernels/device.h"
#include "proto/daemon.pb.h"

namespace tandem {

// The task is the only user of `device` for as long as it lives. Other workers reach it through
// `exchange`.
std::unique_ptr<Task> NewWorkerTask(const WorkerConfig& config, Device* device,
                                    ExchangeService* exchange, const Assignment& assignment,
                                    TaskHost* host);

}  // namespace tandem
