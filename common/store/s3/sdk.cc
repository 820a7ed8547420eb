#include "common/store/s3/sdk.h"

#include <aws/core/Aws.h>
#include <aws/core/auth/AWSCredentialsProvider.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/config/ConfigAndCredentialsCacheManager.h>
#include <aws/core/config/EndpointResolver.h>
#include <aws/core/http/curl/CurlHttpClient.h>
#include <aws/core/http/standard/StandardHttpRequest.h>
#include <aws/core/platform/Environment.h>

#include <memory>
#include <mutex>
#include <string>

#include "common/base/trust.h"

namespace tandem::s3 {
namespace {

namespace http = Aws::Http;

constexpr int kConnectMilliseconds = 3000;
constexpr int kMostConnections = 64;

// Trusts the system's authorities, unless the settings name a bundle.
class TrustingHttpClient final : public http::CurlHttpClient {
 public:
  explicit TrustingHttpClient(const Aws::Client::ClientConfiguration& settings)
      : CurlHttpClient(settings), has_bundle_(!settings.caFile.empty()) {}

 private:
  void OverrideOptionsOnConnectionHandle(CURL* curl) const override {
    if (!has_bundle_) TrustSystemAuthorities(curl);
  }

  const bool has_bundle_;
};

// The SDK takes from this factory also the clients with which it fetches credentials.
class TrustingHttpFactory final : public http::HttpClientFactory {
 public:
  std::shared_ptr<http::HttpClient> CreateHttpClient(
      const Aws::Client::ClientConfiguration& settings) const override {
    return std::make_shared<TrustingHttpClient>(settings);
  }
  std::shared_ptr<http::HttpRequest> CreateHttpRequest(
      const Aws::String& uri, http::HttpMethod method,
      const Aws::IOStreamFactory& streams) const override {
    return CreateHttpRequest(http::URI(uri), method, streams);
  }
  std::shared_ptr<http::HttpRequest> CreateHttpRequest(
      const http::URI& uri, http::HttpMethod method,
      const Aws::IOStreamFactory& streams) const override {
    auto request = std::make_shared<http::Standard::StandardHttpRequest>(uri, method);
    request->SetResponseStreamFactory(streams);
    return request;
  }
  void InitStaticState() override { http::CurlHttpClient::InitGlobalState(); }
};

// Only some sources of credentials use this event loop, so one thread will do. The loop is never
// destroyed, since its thread would call into OpenSSL while the process is exiting.
std::shared_ptr<Aws::Crt::Io::ClientBootstrap> LastingEventLoop() {
  struct EventLoop {
    Aws::Crt::Io::EventLoopGroup threads{1};
    Aws::Crt::Io::DefaultHostResolver resolver{threads, /*maxHosts=*/8, /*maxTTL=*/30};
    std::shared_ptr<Aws::Crt::Io::ClientBootstrap> bootstrap =
        std::make_shared<Aws::Crt::Io::ClientBootstrap>(threads, resolver);
  };
  static const EventLoop* const loop = new EventLoop;
  return loop->bootstrap;
}

}  // namespace

void StartSdk() {
  static std::once_flag started;
  std::call_once(started, [] {
    Aws::SDKOptions options;
    options.httpOptions.httpClientFactory_create_fn = std::make_shared<TrustingHttpFactory>;
    options.ioOptions.clientBootstrap_create_fn = LastingEventLoop;
    Aws::InitAPI(options);
  });
}

Aws::S3::S3ClientConfiguration ClientSettings(const S3Options& options) {
  Aws::Config::ReloadCachedConfigFile();
  const std::string profile = Aws::Auth::GetConfigProfileName();
  const std::string endpoint = Aws::Config::EndpointResolver::EndpointSource("s3", profile);
  // An EC2 instance's region says nothing about a private service.
  Aws::S3::S3ClientConfiguration settings(
      Aws::Client::ClientConfigurationInitValues{.shouldDisableIMDS = !endpoint.empty()});
  settings.endpointOverride = endpoint;
  // A private service seldom has a host name for each bucket.
  settings.useVirtualAddressing = endpoint.empty();
  // This SDK prefers AWS_DEFAULT_REGION, unlike AWS's other tools.
  if (const std::string region = Aws::Environment::GetEnv("AWS_REGION"); !region.empty())
    settings.region = region;
  settings.caFile = Aws::Environment::GetEnv("AWS_CA_BUNDLE");
  if (settings.caFile.empty())
    settings.caFile = Aws::Config::GetCachedConfigValue(profile, "ca_bundle");
  settings.allowSystemProxy = true;
  settings.followRedirects = Aws::Client::FollowRedirectsPolicy::NEVER;
  settings.disableExpectHeader = true;
  settings.maxConnections = kMostConnections;
  settings.connectTimeoutMs = kConnectMilliseconds;
  settings.requestTimeoutMs = static_cast<int>(options.silence_seconds * 1000);
  // Client::Send retries, since a retry may need other credentials or another range of bytes.
  settings.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(/*maxRetries=*/0);
  // Many compatible services refuse the SDK's trailing checksums. All check a signed SHA-256.
  settings.checksumConfig = {Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED,
                             Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED};
  settings.payloadSigningPolicy = Aws::Client::AWSAuthV4Signer::PayloadSigningPolicy::Always;
  return settings;
}

}  // namespace tandem::s3
