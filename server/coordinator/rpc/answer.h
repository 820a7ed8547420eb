// From a handler's result to an RPC's answer.
#pragma once

#include <utility>

#include "absl/status/statusor.h"
#include "common/net/rpc.h"

namespace tandem {

template <typename T>
grpc::Status Answer(absl::StatusOr<T> result, T* response) {
  if (!result.ok()) return ToRpc(result.status());
  *response = *std::move(result);
  return grpc::Status::OK;
}

}  // namespace tandem
