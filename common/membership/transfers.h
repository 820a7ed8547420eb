// Single attempts to move models and checkpoints between a member and the coordinator. Each gives
// up soon after `cancelled` returns true, even if the coordinator is frozen.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/membership/task.h"
#include "grpcpp/channel.h"

namespace tandem {

absl::Status UploadModel(const std::shared_ptr<grpc::Channel>& channel,
                         const Assignment& assignment, const ChunkSource& source,
                         const Cancelled& cancelled);
absl::Status UploadRows(const std::shared_ptr<grpc::Channel>& channel, const ModelPiece& piece,
                        const Cancelled& cancelled);
absl::Status UploadPiece(const std::shared_ptr<grpc::Channel>& channel,
                         const CheckpointPiece& piece, const Cancelled& cancelled);
absl::StatusOr<std::string> DownloadFile(const std::shared_ptr<grpc::Channel>& channel,
                                         ReadCheckpointRequest request, const Cancelled& cancelled);

}  // namespace tandem
