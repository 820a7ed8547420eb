// The one place where gRPC is configured, so that both ends of every connection agree.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "common/net/access.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/support/status.h"

namespace grpc {
class ServerBuilder;
}  // namespace grpc

namespace tandem {

// The largest message. Anything that can grow with the model travels in chunks far below it.
inline constexpr int kLargestMessage = 16 << 20;
inline constexpr size_t kLargestPiece = 4 << 20;
// The most that a stream's receiver buffers.
inline constexpr int kLargestWindow = 32 << 20;

// Call once at the start of main, before any thread.
void InitRpc();

// Each channel is a connection of its own, so heartbeats never queue behind updates.
// Under TLS the other end must be a server, or with `to_worker` a worker.
std::shared_ptr<grpc::Channel> Dial(const std::string& address, const Access& access = {},
                                    bool to_worker = false);
// With TLS and no certificate; see AnonymousCredentials.
std::shared_ptr<grpc::Channel> DialAnonymously(const std::string& address, bool use_proxy,
                                               const std::string& authority);
void ConfigureServer(grpc::ServerBuilder& builder);

void SetTimeout(grpc::ClientContext& context, double seconds);

inline absl::Status FromRpc(const grpc::Status& status) {
  return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
}

inline grpc::Status ToRpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// What a message of that size takes on a stream: gRPC's prefix and HTTP/2's frame headers included.
inline int64_t WireBytes(size_t message_bytes) {
  const auto bytes = static_cast<int64_t>(message_bytes) + 5;
  return bytes + 9 * ((bytes + 16383) / 16384);
}

}  // namespace tandem
