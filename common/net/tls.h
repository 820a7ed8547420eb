// TLS for gRPC: both ends' credentials, and what a failure means.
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

class Guard;

// With no `folder` there is no TLS. The files are read now.
std::shared_ptr<grpc::ChannelCredentials> CallerCredentials(const std::string& folder);
// For a caller that has no certificate yet. It trusts the authority with that PEM, or with none any
// server at all, and must then send nothing secret.
std::shared_ptr<grpc::ChannelCredentials> AnonymousCredentials(const std::string& authority);
// With no guard, or one with no credentials, there is no TLS. The files are read again each second.
std::shared_ptr<grpc::ServerCredentials> ListenerCredentials(Guard* guard);

// The cause of a connection's failure, from gRPC's message.
std::string ExplainOutage(std::string_view message, const Access& access);

}  // namespace tandem
