#include "common/net/rpc.h"

#include <chrono>
#include <cstdlib>
#include <utility>

#include "common/base/clock.h"
#include "common/net/credentials.h"
#include "common/net/tls.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/server_builder.h"
#include "openssl/crypto.h"

namespace tandem {
namespace {

constexpr std::pair<const char*, int> kBothEnds[] = {
    {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, kLargestMessage},
    // A connection that carries nothing at all for 20 s is dead, however long a step takes.
    {GRPC_ARG_KEEPALIVE_TIME_MS, 5000},
    {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 15000},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},
    // On a slow link a ping's own answer may queue for long behind updates.
    {"grpc.http2.ping_timeout_ms", 3600 * 1000},
    // A fixed window bounds what a peer can make this process buffer. gRPC's own estimate would let
    // it grow with the model. A SendWindow keeps a stream to the part of it that its link needs.
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kLargestWindow},
};

grpc::ChannelArguments CallerArguments(bool use_proxy) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kBothEnds) arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, use_proxy ? 1 : 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  return arguments;
}

}  // namespace

void InitRpc() {
  // Errors reach the user as statuses; gRPC's own log would say them twice.
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  // Names resolve as they do for every other program on the machine.
  setenv("GRPC_DNS_RESOLVER", "native", /*replace=*/0);
  // gRPC's threads outlive main, and would find OpenSSL's tables freed.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

std::shared_ptr<grpc::Channel> Dial(const std::string& address, const Access& access,
                                    bool to_worker) {
  grpc::ChannelArguments arguments = CallerArguments(access.use_proxy);
  if (!access.credentials.empty())
    arguments.SetSslTargetNameOverride(to_worker ? kWorkerName : kServerName);
  return grpc::CreateCustomChannel("dns:///" + address, CallerCredentials(access.credentials),
                                   arguments);
}

std::shared_ptr<grpc::Channel> DialAnonymously(const std::string& address, bool use_proxy,
                                               const std::string& authority) {
  grpc::ChannelArguments arguments = CallerArguments(use_proxy);
  arguments.SetSslTargetNameOverride(kServerName);
  return grpc::CreateCustomChannel("dns:///" + address, AnonymousCredentials(authority), arguments);
}

void ConfigureServer(grpc::ServerBuilder& builder) {
  for (const auto& [name, value] : kBothEnds) builder.AddChannelArgument(name, value);
  // By default a second server would share the port in silence.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
}

void SetTimeout(grpc::ClientContext& context, double seconds) {
  context.set_deadline(std::chrono::system_clock::now() +
                       std::chrono::duration_cast<std::chrono::milliseconds>(Seconds(seconds)));
}

}  // namespace tandem
