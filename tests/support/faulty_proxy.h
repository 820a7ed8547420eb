// An HTTP proxy on loopback, in front of a server on loopback, that spoils chosen requests.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace tandem {

class FaultyProxy {
 public:
  struct Request {
    // The request line and the headers.
    std::string head;
    std::string body;

    bool Has(const std::string& text) const { return head.find(text) != std::string::npos; }
  };

  struct Action {
    enum Kind : uint8_t {
      kForward,
      // The server does not see these requests.
      kRefuse,
      kDropRequest,
      kHang,
      // The server has done these.
      kDropAnswer,
      kCutAnswerInHalf,
    };
    Kind kind = kForward;
    // Of kRefuse: the HTTP status, and S3's name for the error.
    int status = 503;
    std::string error = "SlowDown";
  };

  using Rule = std::function<Action(const Request&)>;

  explicit FaultyProxy(int server_port);
  FaultyProxy(const FaultyProxy&) = delete;
  FaultyProxy& operator=(const FaultyProxy&) = delete;
  ~FaultyProxy();

  std::string url() const { return "http://127.0.0.1:" + std::to_string(port_); }
  // The rule is called for one request at a time. With none, all are forwarded.
  void SetRule(Rule rule);
  // Counts of the requests so far.
  int requests() const;
  int spoiled() const;

 private:
  void Accept();
  void Serve(int client);
  Action Decide(const Request& request);

  const int server_port_;
  int listener_;
  int port_;
  mutable std::mutex mutex_;
  Rule rule_;
  int requests_ = 0;
  int spoiled_ = 0;
  std::thread acceptor_;
};

}  // namespace tandem
