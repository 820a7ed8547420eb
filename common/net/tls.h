// TLS for gRPC: both ends' credentials, the right that each RPC needs, and what a failure means.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/net/access.h"

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace tandem {

// With no `folder` there is no TLS. A caller's files are read now. A server's are read again each
// second, and it refuses every call that the caller's certificate has no right to.
std::shared_ptr<grpc::ChannelCredentials> CallerCredentials(const std::string& folder);
std::shared_ptr<grpc::ServerCredentials> ListenerCredentials(const std::string& folder);

// The cause of a connection's failure, from gRPC's message.
std::string ExplainOutage(std::string_view message, const Access& access);

}  // namespace tandem
