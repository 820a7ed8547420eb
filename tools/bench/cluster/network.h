// Hosts in network namespaces of their own, joined by a switch in another. It needs root and
// iproute2, and touches nothing outside those namespaces.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/cluster/delay_line.h"
#include "tools/ctl/local_cluster.h"

namespace tandem {

class Network {
 public:
  struct Link {
    // Each way, as in "100mbit". An empty rate sets no limit.
    std::string rate;
    // What it adds to a round trip.
    double delay_seconds = 0;
    // From 1, if it leads to a rack's switch and not to the main one.
    int rack = 0;
  };

  // A host for each link. Each rack is joined to the main switch at `uplink_rate`.
  static absl::StatusOr<std::unique_ptr<Network>> Create(const std::vector<Link>& links,
                                                         const std::string& uplink_rate = "");
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  // Gives the last `count` hosts a link for each level of a BCube, from eth1 on. Each switch is a
  // bridge with a subnet of its own.
  absl::Status AddCube(int count, int levels, const std::string& rate);

  const std::vector<Host>& hosts() const { return hosts_; }
  absl::Status SetRate(int host, const std::string& rate) const;
  // Gives all the hosts' connections that TCP congestion control, in place of the machine's.
  absl::Status SetCongestionControl(const std::string& name) const;
  // Lets the hosts' connections grow their buffers to that size, in place of the machine's.
  absl::Status SetTcpBuffers(int bytes) const;
  // Drops all packets between `host` and `other`, or with none, all others, until Heal(host). It
  // needs nftables.
  absl::Status Cut(int host, std::optional<int> other = std::nullopt) const;
  absl::Status Heal(int host) const;
  // Moves the calling thread, and the threads that it starts from now on, to that host.
  absl::Status Enter(int host) const;
  // What the host's interfaces have sent and received, with all headers.
  absl::StatusOr<int64_t> InterfaceBytes(int host) const;

  // What has come up that rack's uplink, or has gone down it.
  absl::StatusOr<int64_t> UplinkBytes(int rack, bool up) const;

  // Makes a namespace with only loopback in it, which is removed with the network.
  absl::StatusOr<std::string> AddNamespace();

 private:
  Network() = default;

  absl::Status AddRack(int rack, const std::string& rate) const;

  std::vector<std::string> namespaces_;
  std::vector<Host> hosts_;
  std::vector<std::unique_ptr<DelayLine>> lines_;
};

// Runs each line, split at spaces, until one fails.
absl::Status RunLines(const std::vector<std::string>& lines);

}  // namespace tandem
