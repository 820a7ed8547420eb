#include "tools/bench/cluster/goodput.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <future>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "common/base/clock.h"
#include "common/base/status.h"

namespace tandem {
namespace {

// A socket stays in the namespace where it was made.
absl::StatusOr<int> SocketOn(const Network& network, int host) {
  return std::async(std::launch::async,
                    [&]() -> absl::StatusOr<int> {
                      RETURN_IF_ERROR(network.Enter(host));
                      const int made = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
                      if (made < 0) return absl::ErrnoToStatus(errno, "cannot make a socket");
                      return made;
                    })
      .get();
}

absl::StatusOr<double> ReadFor(int connection, double seconds) {
  std::vector<char> buffer(1 << 18);
  const double start = Now();
  double bytes = 0;
  while (Now() - start < seconds) {
    const ssize_t got = read(connection, buffer.data(), buffer.size());
    if (got <= 0) return absl::UnavailableError("the connection that measures TCP has broken");
    bytes += static_cast<double>(got);
  }
  return bytes / (Now() - start);
}

}  // namespace

absl::StatusOr<double> MeasureGoodput(const Network& network) {
  ASSIGN_OR_RETURN(const int listener, SocketOn(network, 0));
  const absl::Cleanup close_listener = [=] { close(listener); };
  ASSIGN_OR_RETURN(const int sender, SocketOn(network, 1));
  const absl::Cleanup close_sender = [=] { close(sender); };
  sockaddr_in address{.sin_family = AF_INET};
  inet_pton(AF_INET, network.hosts()[0].ip.c_str(), &address.sin_addr);
  auto* name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  const bool joined = bind(listener, name, size) == 0 && listen(listener, 1) == 0 &&
                      getsockname(listener, name, &size) == 0 && connect(sender, name, size) == 0;
  const int receiver = joined ? accept4(listener, nullptr, nullptr, SOCK_CLOEXEC) : -1;
  if (receiver < 0) return absl::ErrnoToStatus(errno, "cannot connect two hosts");

  const std::jthread flood([=] {
    const std::vector<char> zeros(1 << 16);
    while (send(sender, zeros.data(), zeros.size(), MSG_NOSIGNAL) > 0) {
    }
  });
  const absl::Cleanup end_flood = [=] {
    shutdown(sender, SHUT_RDWR);
    close(receiver);
  };
  RETURN_IF_ERROR(ReadFor(receiver, 1).status());
  return ReadFor(receiver, 2);
}

}  // namespace tandem
