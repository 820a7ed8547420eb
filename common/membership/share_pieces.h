// Cuts a member's share of a checkpoint into the pieces that the coordinator takes.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/checkpoint/checkpoint.h"
#include "proto/control.pb.h"

namespace tandem {

// Sends the model's files, then the others, then the share of the manifest. If the job halts, the
// manifest of the model alone goes between the two. Each piece starts as a copy of `header`, and
// each file's memory is freed once it is sent.
absl::Status SendShare(CheckpointShare& share, const CheckpointPiece& header,
                       absl::FunctionRef<absl::Status(const CheckpointPiece&)> send);

}  // namespace tandem
