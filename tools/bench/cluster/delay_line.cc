#include "tools/bench/cluster/delay_line.h"

#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <future>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/time.h"
#include "common/base/clock.h"
#include "common/base/status.h"

namespace tandem {
namespace {

// It moves the calling thread into the namespace.
absl::StatusOr<int> OpenTap(const DelayLine::End& end) {
  const int space = open(("/run/netns/" + end.space).c_str(), O_RDONLY | O_CLOEXEC);
  const absl::Cleanup leave = [space] { close(space); };
  if (setns(space, CLONE_NEWNET) != 0)
    return absl::ErrnoToStatus(errno, "cannot enter " + end.space);
  ifreq request{};
  request.ifr_flags = IFF_TAP | IFF_NO_PI;
  end.name.copy(request.ifr_name, IFNAMSIZ - 1);
  const int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
  if (tap >= 0 && ioctl(tap, TUNSETIFF, &request) == 0) return tap;
  const int error = errno;
  close(tap);
  return absl::ErrnoToStatus(error, "a delay needs /dev/net/tun");
}

}  // namespace

absl::StatusOr<std::unique_ptr<DelayLine>> DelayLine::Create(const End& first, const End& second,
                                                             double seconds) {
  std::unique_ptr<DelayLine> line(new DelayLine());
  ASSIGN_OR_RETURN(line->taps_[0], std::async(std::launch::async, OpenTap, first).get());
  ASSIGN_OR_RETURN(line->taps_[1], std::async(std::launch::async, OpenTap, second).get());
  for (const int from : {0, 1}) {
    line->threads_.emplace_back(&DelayLine::Carry, line.get(), line->taps_[from],
                                line->taps_[1 - from], seconds);
  }
  return line;
}

DelayLine::~DelayLine() {
  stopping_ = true;
  for (std::thread& thread : threads_) thread.join();
  for (const int tap : taps_) close(tap);
}

void DelayLine::Carry(int from, int to, double seconds) const {
  std::deque<std::pair<double, std::string>> frames;
  std::array<char, 2048> buffer{};
  while (!stopping_) {
    pollfd readable{from, POLLIN, 0};
    const timespec wait = absl::ToTimespec(
        absl::Seconds(frames.empty() ? 0.05 : std::max(frames.front().first - Now(), 0.0)));
    ppoll(&readable, 1, &wait, nullptr);
    for (ssize_t size = 0; (size = read(from, buffer.data(), buffer.size())) > 0;) {
      frames.emplace_back(Now() + seconds, std::string(buffer.data(), size));
    }
    // A frame for an interface that is down is lost, as on a cable.
    for (; !frames.empty() && frames.front().first <= Now(); frames.pop_front()) {
      std::ignore = write(to, frames.front().second.data(), frames.front().second.size());
    }
  }
}

}  // namespace tandem
