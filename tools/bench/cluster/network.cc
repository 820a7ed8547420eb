#include "tools/bench/cluster/network.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <regex>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "common/placement/topology.h"

namespace tandem {

namespace {

absl::Status Shape(const std::string& space, const std::string& interface,
                   const std::string& rate) {
  if (!std::regex_match(rate, std::regex("[1-9][0-9]{0,5}[kmg]bit"))) {
    return Invalid("the rate \"", rate, "\" is not of the form 500kbit, 100mbit or 1gbit");
  }
  // A bucket as large as a round would let every round through at memory speed.
  return RunLines(
      {absl::StrFormat("tc -n %s qdisc replace dev %s root tbf rate %s burst %s latency 50ms",
                       space, interface, rate, rate.ends_with("gbit") ? "256kb" : "16kb")});
}

absl::StatusOr<int64_t> Counter(const std::string& space, const std::string& interface,
                                const char* name) {
  ASSIGN_OR_RETURN(const std::string text,
                   RunCommand({"ip", "netns", "exec", space, "cat",
                               absl::StrCat("/sys/class/net/", interface, "/statistics/", name)},
                              /*timeout_seconds=*/30));
  int64_t count = 0;
  if (!absl::SimpleAtoi(text, &count))
    return absl::InternalError("cannot read a counter of " + interface);
  return count;
}

}  // namespace

absl::Status RunLines(const std::vector<std::string>& lines) {
  for (const std::string& line : lines) {
    RETURN_IF_ERROR(RunCommand(absl::StrSplit(line, ' '), /*timeout_seconds=*/30).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Network::AddNamespace() {
  std::string name = absl::StrCat("tandem-", absl::Hex(RandomId()));
  if (const absl::Status added = RunLines({"ip netns add " + name}); !added.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat("network namespaces need root and iproute2: ", added.message()));
  }
  namespaces_.push_back(name);
  RETURN_IF_ERROR(RunLines({absl::StrFormat("ip -n %s link set lo up", name)}));
  return name;
}

absl::StatusOr<std::unique_ptr<Network>> Network::Create(const std::vector<Link>& links,
                                                         const std::string& uplink_rate) {
  if (links.size() > 250) return Invalid("a test network has at most 250 hosts");
  std::unique_ptr<Network> network(new Network());
  ASSIGN_OR_RETURN(const std::string handler, network->AddNamespace());
  RETURN_IF_ERROR(RunLines({absl::StrFormat("ip -n %s link add switch up type bridge", handler)}));
  int racks = 0;
  for (int i = 0; i < std::ssize(links); ++i) {
    while (racks < links[i].rack) RETURN_IF_ERROR(network->AddRack(++racks, uplink_rate));
    const std::string bridge = links[i].rack == 0 ? "switch" : absl::StrCat("rack", links[i].rack);
    ASSIGN_OR_RETURN(const std::string space, network->AddNamespace());
    const Host& host = network->hosts_.emplace_back(
        Host{{"ip", "netns", "exec", space}, absl::StrCat("10.77.0.", i + 1)});
    const std::string port = absl::StrCat("port", i);
    if (links[i].delay_seconds > 0) {
      ASSIGN_OR_RETURN(
          network->lines_.emplace_back(),
          DelayLine::Create({handler, port}, {space, "eth0"}, links[i].delay_seconds / 2));
    } else {
      RETURN_IF_ERROR(RunLines({absl::StrFormat(
          "ip -n %s link add %s type veth peer name eth0 netns %s", handler, port, space)}));
    }
    RETURN_IF_ERROR(RunLines({
        absl::StrFormat("ip -n %s link set %s master %s up", handler, port, bridge),
        absl::StrFormat("ip -n %s address add %s/24 dev eth0", space, host.ip),
        absl::StrFormat("ip -n %s link set eth0 up", space),
    }));
    if (!links[i].rate.empty()) RETURN_IF_ERROR(network->SetRate(i, links[i].rate));
  }
  return network;
}

absl::Status Network::AddRack(int rack, const std::string& rate) const {
  const std::string ip = absl::StrFormat("ip -n %s link ", namespaces_[0]);
  RETURN_IF_ERROR(RunLines({ip + absl::StrFormat("add rack%d up type bridge", rack),
                            ip + absl::StrFormat("add up%d type veth peer name down%d", rack, rack),
                            ip + absl::StrFormat("set up%d master rack%d up", rack, rack),
                            ip + absl::StrFormat("set down%d master switch up", rack)}));
  RETURN_IF_ERROR(Shape(namespaces_[0], absl::StrCat("up", rack), rate));
  return Shape(namespaces_[0], absl::StrCat("down", rack), rate);
}

absl::Status Network::AddCube(int count, int levels, const std::string& rate) {
  const std::string& handler = namespaces_[0];
  for (int level = 0; level < levels; ++level) {
    std::map<int, int> ports;
    for (int rank = 0; rank < count; ++rank) {
      Host& host = hosts_[hosts_.size() - count + rank];
      const std::string& space = host.launcher.back();
      const int number = CubeSwitch(count, levels, level, rank);
      const std::string bridge = absl::StrCat("cube", level, "-", number);
      const std::string port = absl::StrCat("link", level, "-", rank);
      const std::string interface = absl::StrCat("eth", level + 1);
      if (++ports[number] == 1)
        RETURN_IF_ERROR(
            RunLines({absl::StrFormat("ip -n %s link add %s up type bridge", handler, bridge)}));
      host.links.push_back(absl::StrFormat("10.%d.%d.%d", 78 + level, number, ports[number]));
      RETURN_IF_ERROR(RunLines({
          absl::StrFormat("ip -n %s link add %s type veth peer name %s netns %s", handler, port,
                          interface, space),
          absl::StrFormat("ip -n %s link set %s master %s up", handler, port, bridge),
          absl::StrFormat("ip -n %s address add %s/24 dev %s", space, host.links.back(), interface),
          absl::StrFormat("ip -n %s link set %s up", space, interface),
      }));
      if (rate.empty()) continue;
      RETURN_IF_ERROR(Shape(space, interface, rate));
      RETURN_IF_ERROR(Shape(handler, port, rate));
    }
  }
  return absl::OkStatus();
}

absl::Status Network::SetRate(int host, const std::string& rate) const {
  RETURN_IF_ERROR(Shape(hosts_[host].launcher.back(), "eth0", rate));
  return Shape(namespaces_[0], absl::StrCat("port", host), rate);
}

absl::Status Network::SetCongestionControl(const std::string& name) const {
  for (const Host& host : hosts_) {
    for (size_t link = 0; link <= host.links.size(); ++link) {
      const std::string& ip = link == 0 ? host.ip : host.links[link - 1];
      RETURN_IF_ERROR(RunLines(
          {absl::StrFormat("ip -n %s route change %s.0/24 dev eth%d congctl %s",
                           host.launcher.back(), ip.substr(0, ip.rfind('.')), link, name)}));
    }
  }
  return absl::OkStatus();
}

absl::Status Network::SetTcpBuffers(int bytes) const {
  for (const Host& host : hosts_) {
    std::vector<std::string> command = host.launcher;
    command.insert(command.end(), {"sysctl", absl::StrCat("net.ipv4.tcp_rmem=4096 131072 ", bytes),
                                   absl::StrCat("net.ipv4.tcp_wmem=4096 16384 ", bytes)});
    RETURN_IF_ERROR(RunCommand(command, /*timeout_seconds=*/10).status());
  }
  return absl::OkStatus();
}

absl::Status Network::Cut(int host, std::optional<int> other) const {
  const std::string nft =
      absl::StrFormat("ip netns exec %s nft add ", hosts_[host].launcher.back());
  const auto peer = [&](const char* field) {
    return other.has_value() ? absl::StrCat(" ip ", field, " ", hosts_[*other].ip) : "";
  };
  return RunLines({nft + "table ip cut",
                   nft + "chain ip cut in { type filter hook input priority 0 ; }",
                   nft + "chain ip cut out { type filter hook output priority 0 ; }",
                   nft + "rule ip cut in iifname eth0" + peer("saddr") + " drop",
                   nft + "rule ip cut out oifname eth0" + peer("daddr") + " drop"});
}

absl::Status Network::Heal(int host) const {
  return RunLines(
      {absl::StrFormat("ip netns exec %s nft delete table ip cut", hosts_[host].launcher.back())});
}

absl::Status Network::Enter(int host) const {
  const int space =
      open(("/run/netns/" + hosts_[host].launcher.back()).c_str(), O_RDONLY | O_CLOEXEC);
  const absl::Status status = setns(space, CLONE_NEWNET) == 0
                                  ? absl::OkStatus()
                                  : absl::ErrnoToStatus(errno, "cannot enter a network namespace");
  close(space);
  return status;
}

Network::~Network() {
  lines_.clear();
  for (const std::string& name : namespaces_) RunLines({"ip netns delete " + name}).IgnoreError();
}

absl::StatusOr<int64_t> Network::InterfaceBytes(int host) const {
  int64_t total = 0;
  for (size_t link = 0; link <= hosts_[host].links.size(); ++link) {
    for (const char* name : {"tx_bytes", "rx_bytes"}) {
      ASSIGN_OR_RETURN(const int64_t bytes,
                       Counter(hosts_[host].launcher.back(), absl::StrCat("eth", link), name));
      total += bytes;
    }
  }
  return total;
}

absl::StatusOr<int64_t> Network::UplinkBytes(int rack, bool up) const {
  return Counter(namespaces_[0], absl::StrCat(up ? "up" : "down", rack), "tx_bytes");
}

}  // namespace tandem
