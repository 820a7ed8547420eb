#include "server/monitor/web_server.h"

#include <thread>
#include <utility>

#include "common/base/status.h"
#include "common/net/credentials.h"

#define CPPHTTPLIB_OPENSSL_SUPPORT
#include "httplib.h"

namespace tandem {
namespace {

using Handled = httplib::Server::HandlerResponse;

// For each connection, so that renewed files count at once.
int LoadCredentials(SSL* connection, void* folder) {
  const Path& files = *static_cast<const Path*>(folder);
  X509_STORE* authorities = X509_STORE_new();
  X509_STORE_load_file(authorities, (files / kAuthorityFile).c_str());
  SSL_set0_verify_cert_store(connection, authorities);
  return SSL_use_certificate_chain_file(connection, (files / kCertificateFile).c_str()) == 1 &&
         SSL_use_PrivateKey_file(connection, (files / kKeyFile).c_str(), SSL_FILETYPE_PEM) == 1;
}

// Each connection carries one request, so a revocation counts at once.
int VerifyReader(int sound, X509_STORE_CTX* chain) {
  if (sound == 0 || X509_STORE_CTX_get_error_depth(chain) > 0) return sound;
  const auto* connection =
      static_cast<SSL*>(X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx()));
  auto* guard = static_cast<Guard*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(connection)));
  const Caller caller = Caller::Of(X509_STORE_CTX_get0_cert(chain));
  const absl::Status current = guard->CheckNotRevoked(caller);
  if (current.ok() && caller.Has(AccessRule::READ)) return sound;
  guard
      ->Refuse(caller,
               WithContext("the page", current.ok() ? absl::PermissionDeniedError(
                                                          "the certificate lacks the right `read`")
                                                    : current))
      .IgnoreError();
  X509_STORE_CTX_set_error(chain,
                           current.ok() ? X509_V_ERR_INVALID_PURPOSE : X509_V_ERR_CERT_REVOKED);
  return 0;
}

// Another site's page can reach loopback under a name of its own, which then shows here.
bool NamesLoopback(const std::string& host) {
  const absl::StatusOr<Address> address = Address::Parse(host);
  return address.value_or(Address{host}).IsLoopback();
}

class HttplibServer final : public WebServer {
 public:
  HttplibServer(Address address, Guard* guard)
      : address_(std::move(address)), credentials_(guard == nullptr ? "" : guard->credentials()) {
    if (credentials_.empty()) {
      server_ = std::make_unique<httplib::Server>();
      return;
    }
    server_ = std::make_unique<httplib::SSLServer>([this, guard](void* context) {
      auto* tls = static_cast<SSL_CTX*>(context);
      SSL_CTX_set_app_data(tls, guard);
      SSL_CTX_set_cert_cb(tls, LoadCredentials, &credentials_);
      SSL_CTX_set_verify(tls, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, VerifyReader);
      SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF);
      SSL_CTX_set_options(tls, SSL_OP_NO_TICKET);
      return true;
    });
  }
  HttplibServer(const HttplibServer&) = delete;
  HttplibServer& operator=(const HttplibServer&) = delete;

  ~HttplibServer() override {
    if (!thread_.joinable()) return;
    server_->stop();
    thread_.join();
  }

  void Serve(const LocalUsers& users, const std::map<std::string, Resource>& resources) {
    server_->set_default_headers(
        {{"Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"},
         {"X-Content-Type-Options", "nosniff"},
         {"Cache-Control", "no-store"}});
    server_->set_keep_alive_max_count(1);
    server_->set_read_timeout(2);
    server_->set_payload_max_length(1 << 10);
    server_->set_pre_routing_handler(
        [this, users, resources](const httplib::Request& request, httplib::Response& response) {
          const auto answer = [&](int status, std::string body,
                                  const std::string& type = "text/plain") {
            response.status = status;
            response.set_content(std::move(body), type + "; charset=utf-8");
            return Handled::Handled;
          };
          if (address_.IsLoopback() && !NamesLoopback(request.get_header_value("Host")))
            return answer(403, "This page answers to localhost only.\n");
          if (address_.IsLoopback() && !users.Made({request.remote_addr, request.remote_port},
                                                   {request.local_addr, request.local_port}))
            return answer(
                403, "This page is private to the user who runs its server; see page_users.\n");
          if (request.method != "GET" && request.method != "HEAD")
            return answer(405, "This page is read-only.\n");
          const auto found = resources.find(request.path);
          if (found == resources.end()) return answer(404, "There is no such page.\n");
          absl::StatusOr<std::string> contents = found->second.contents();
          return contents.ok() ? answer(200, *std::move(contents), found->second.type)
                               : answer(503, std::string(contents.status().message()));
        });
  }

  absl::Status Listen() {
    // By default a second server would share the port in silence.
    server_->set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    const std::string host = address_.BareHost();
    const int port = address_.port == 0                           ? server_->bind_to_any_port(host)
                     : server_->bind_to_port(host, address_.port) ? address_.port
                                                                  : -1;
    if (port <= 0) {
      return Invalid("cannot serve the page on ", address_.ToString(),
                     ": the port is taken, or the address is not this machine's");
    }
    address_.port = port;
    thread_ = std::thread([this] { server_->listen_after_bind(); });
    server_->wait_until_ready();
    return absl::OkStatus();
  }

  std::string url() const override {
    return absl::StrCat(credentials_.empty() ? "http://" : "https://", address_.ToString(), "/");
  }

 private:
  Address address_;
  Path credentials_;
  std::unique_ptr<httplib::Server> server_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WebServer>> WebServer::Start(
    const Address& address, Guard* guard, const LocalUsers& users,
    const std::map<std::string, Resource>& resources) {
  auto server = std::make_unique<HttplibServer>(address, guard);
  server->Serve(users, resources);
  RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace tandem
