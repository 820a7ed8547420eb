#include "tests/support/faulty_proxy.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <future>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace tandem {
namespace {

sockaddr_in Loopback(int port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }

// Appends what has come. Returns false at the end of the stream.
bool Receive(int socket, std::string& bytes) {
  std::array<char, 65536> buffer;
  const ssize_t size = recv(socket, buffer.data(), buffer.size(), 0);
  if (size > 0) bytes.append(buffer.data(), size);
  return size > 0;
}

void SendAll(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t size = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (size <= 0) return;
    bytes.remove_prefix(size);
  }
}

std::optional<FaultyProxy::Request> ReadRequest(int client) {
  constexpr std::string_view kLength = "\r\ncontent-length:";
  std::string bytes;
  size_t end = 0;
  while ((end = bytes.find("\r\n\r\n")) == std::string::npos) {
    if (!Receive(client, bytes)) return std::nullopt;
  }
  FaultyProxy::Request request{bytes.substr(0, end + 2), bytes.substr(end + 4)};
  const size_t at = absl::AsciiStrToLower(request.head).find(kLength);
  const size_t length =
      at == std::string::npos ? 0 : std::stoul(request.head.substr(at + kLength.size()));
  while (request.body.size() < length) {
    if (!Receive(client, request.body)) return std::nullopt;
  }
  return request;
}

// The server's whole answer, which tells the client to close the connection.
std::string Forward(const FaultyProxy::Request& request, int port) {
  const int server = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in address = Loopback(port);
  std::string answer;
  if (connect(server, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    SendAll(server, absl::StrCat(request.head, "Connection: close\r\n\r\n", request.body));
    while (Receive(server, answer)) {
    }
  }
  close(server);
  return answer;
}

std::string Refusal(const FaultyProxy::Action& action) {
  const std::string body = absl::StrCat("<?xml version=\"1.0\"?><Error><Code>", action.error,
                                        "</Code><Message>planted</Message></Error>");
  return absl::StrCat("HTTP/1.1 ", action.status,
                      " Refused\r\nConnection: close\r\nContent-Length: ", body.size(), "\r\n\r\n",
                      body);
}

}  // namespace

FaultyProxy::FaultyProxy(int server_port)
    : server_port_(server_port), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address = Loopback(0);
  socklen_t size = sizeof(address);
  CHECK(bind(listener_, reinterpret_cast<sockaddr*>(&address), size) == 0 &&
        listen(listener_, SOMAXCONN) == 0 &&
        getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &size) == 0);
  port_ = ntohs(address.sin_port);
  acceptor_ = std::thread(&FaultyProxy::Accept, this);
}

FaultyProxy::~FaultyProxy() {
  shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  close(listener_);
}

void FaultyProxy::SetRule(Rule rule) {
  const std::scoped_lock lock(mutex_);
  rule_ = std::move(rule);
}

int FaultyProxy::requests() const {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

int FaultyProxy::spoiled() const {
  const std::scoped_lock lock(mutex_);
  return spoiled_;
}

void FaultyProxy::Accept() {
  std::vector<std::future<void>> connections;
  for (int client = 0; (client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    std::erase_if(connections, [](const std::future<void>& connection) {
      return connection.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    // A client that sends nothing must not hold up the destructor for ever.
    const timeval patience{.tv_sec = 20};
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    connections.push_back(std::async(std::launch::async, [this, client] {
      Serve(client);
      close(client);
    }));
  }
}

FaultyProxy::Action FaultyProxy::Decide(const Request& request) {
  const std::scoped_lock lock(mutex_);
  Action action = rule_ ? rule_(request) : Action();
  ++requests_;
  if (action.kind != Action::kForward) ++spoiled_;
  return action;
}

void FaultyProxy::Serve(int client) {
  const std::optional<Request> request = ReadRequest(client);
  if (!request.has_value()) return;
  const Action action = Decide(*request);
  if (action.kind == Action::kDropRequest) return;
  if (action.kind == Action::kRefuse) return SendAll(client, Refusal(action));
  if (action.kind == Action::kHang) {
    for (std::string ignored; Receive(client, ignored);) {
    }
    return;
  }
  std::string answer = Forward(*request, server_port_);
  if (action.kind == Action::kCutAnswerInHalf) answer.resize(answer.size() / 2);
  if (action.kind != Action::kDropAnswer) SendAll(client, answer);
}

}  // namespace tandem
