// One attempt to send a member's chunks of a model to the coordinator.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "common/net/task.h"
#include "grpcpp/channel.h"

namespace tandem {

// Gives up soon after `cancelled` returns true, even if the coordinator is frozen.
absl::Status UploadModel(const std::shared_ptr<grpc::Channel>& channel,
                         const Assignment& assignment, const ChunkSource& source,
                         const std::function<bool()>& cancelled);

}  // namespace tandem
