// `tandem bench collective`. It builds the network, runs a process on each host for each plan and
// codec, and sets their times beside TCP alone and the cost model of docs/plans.md.

#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/codec/codec.h"
#include "common/config/load.h"
#include "common/placement/plan.h"
#include "common/placement/topology.h"
#include "nlohmann/json.hpp"
#include "proto/control.pb.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/cluster/goodput.h"
#include "tools/bench/micro/lone_worker.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

using absl::StrCat;
using absl::StrFormat;
using Record = nlohmann::ordered_json;
using Command = std::vector<std::string>;

constexpr const char* kCollectives[] = {"allgather", "reduce-scatter", "all-reduce"};

// Runs a command on each host until each has printed its line of JSON.
absl::StatusOr<std::vector<Record>> RunEverywhere(const Network& network, const Path& dir,
                                                  absl::FunctionRef<Command(int)> command_of) {
  std::vector<std::unique_ptr<Child>> children;
  const auto log = [&](size_t host) { return dir / StrCat(host, ".log"); };
  for (const Host& host : network.hosts()) {
    Command command = host.launcher;
    std::ranges::copy(command_of(static_cast<int>(children.size())), std::back_inserter(command));
    ASSIGN_OR_RETURN(std::unique_ptr<Child> child, Child::Start(command, log(children.size())));
    children.push_back(std::move(child));
  }
  std::vector<Record> results(children.size());
  while (!std::ranges::all_of(results, &Record::is_object)) {
    if (AwaitStop(0.2)) return absl::CancelledError("interrupted");
    for (size_t host = 0; host < children.size(); ++host) {
      const bool ended = children[host]->Wait(0).has_value();
      if (results[host].is_object()) continue;
      results[host] = Record::parse(LastLine(log(host)), nullptr, /*allow_exceptions=*/false);
      if (ended && !results[host].is_object())
        return absl::AbortedError(StrCat("host ", host, ": ", LastLine(log(host))));
    }
  }
  return results;
}

// From the first host's start to the last one's end, by the clock that they share.
absl::StatusOr<double> MedianSeconds(const std::vector<Record>& hosts, const char* collective,
                                     int repeats) {
  std::vector<double> seconds;
  for (int run = 0; run < repeats; ++run) {
    double start = INFINITY;
    double end = 0;
    for (const Record& host : hosts) {
      const auto read = [&](const char* name) {
        return host.value(Record::json_pointer(StrCat("/", collective, "/", name, "/", run)),
                          Record());
      };
      if (!read("starts").is_number() || !read("ends").is_number())
        return Invalid("a host did not print its times for ", collective);
      start = std::min(start, read("starts").get<double>());
      end = std::max(end, read("ends").get<double>());
    }
    seconds.push_back(end - start);
  }
  return Median(seconds);
}

class Bench {
 public:
  Bench(const Flags& flags, const Network* network, double goodput)
      : flags_(flags.collective),
        delay_(flags.conditions.delay_ms / 2e3),
        network_(network),
        goodput_(goodput) {}

  absl::Status TimeTandem(const std::string& shape, const std::string& codec) {
    ASSIGN_OR_RETURN(Assignment assignment, AssignmentFor(shape, codec));
    ASSIGN_OR_RETURN(const auto dir, TemporaryDirectory::Create());
    for (int rank = 0; rank < flags_.hosts; ++rank) {
      assignment.set_rank(rank);
      RETURN_IF_ERROR(WriteFile(dir->path() / StrCat(rank), assignment.SerializeAsString()));
    }
    ASSIGN_OR_RETURN(const std::vector<Record> hosts,
                     RunEverywhere(*network_, dir->path(), [&](int rank) {
                       return Command{SiblingExecutable("tandem"), "bench", "collective-member",
                                      dir->path() / StrCat(rank)};
                     }));
    for (const char* collective : kCollectives) {
      RETURN_IF_ERROR(
          AddRow(PlanName(assignment.job(), assignment.plan()), codec, collective, hosts));
      AddModel(assignment, collective, rows_.back());
      AddCounts(hosts, collective, rows_.back());
    }
    return absl::OkStatus();
  }

  absl::Status TimePeer() {
    ASSIGN_OR_RETURN(const auto dir, TemporaryDirectory::Create());
    ASSIGN_OR_RETURN(
        const std::vector<Record> hosts, RunEverywhere(*network_, dir->path(), [&](int rank) {
          Command command = {"env",
                             StrCat("RANK=", rank),
                             StrCat("WORLD_SIZE=", flags_.hosts),
                             "MASTER_ADDR=" + network_->hosts()[0].ip,
                             "MASTER_PORT=7200",
                             "GLOO_SOCKET_IFNAME=eth0"};
          for (const std::string_view word : absl::StrSplit(flags_.beside, ' ', absl::SkipEmpty()))
            command.emplace_back(word);
          command.insert(command.end(), {StrCat(flags_.values), StrCat(flags_.repeats)});
          return command;
        }));
    for (const char* collective : kCollectives) {
      RETURN_IF_ERROR(AddRow("peer", "raw", collective, hosts));
      rows_.back()["method"] = hosts[0][collective].value("method", "");
    }
    return absl::OkStatus();
  }

  const Record& rows() const { return rows_; }

 private:
  absl::StatusOr<Assignment> AssignmentFor(const std::string& shape,
                                           const std::string& codec) const {
    const std::string config = codec.starts_with("zfp")
                                   ? StrCat("{zfp{bits:", codec.substr(3), "}}")
                                   : StrCat("{", codec, "{}}");
    Assignment assignment;
    ASSIGN_OR_RETURN(
        *assignment.mutable_job(),
        WithOverrides(Job(), {"model={mlp{}}", "data.train=-", "sync={bsp{}}",
                              "plan={direct{} sharded:true}", "push=" + config, "pull=" + config}));
    Plan& plan = *assignment.mutable_plan();
    plan.set_shape(shape == "ring" ? Plan::RING : shape == "direct" ? Plan::DIRECT : Plan::BCUBE);
    if (shape == "bcube") plan.set_levels(flags_.levels);
    plan.set_steps(flags_.repeats);
    plan.mutable_layout()->add_tensors()->add_shape(flags_.values);
    for (const Host& host : network_->hosts()) {
      Plan::Worker& worker = *plan.add_workers();
      worker.set_name(host.ip);
      worker.add_addresses(host.ip + ":7100");
      for (const std::string& link : host.links) worker.add_links(link + ":7100");
    }
    DealChunks(plan);
    return assignment;
  }

  static int Phases(std::string_view collective) { return collective == "all-reduce" ? 2 : 1; }

  // The time that one link needs for a host's raw share.
  double WireSeconds(const char* collective) const {
    return Phases(collective) * 4.0 * static_cast<double>(flags_.values) * (flags_.hosts - 1) /
           flags_.hosts / goodput_;
  }

  absl::Status AddRow(const std::string& plan, const std::string& codec, const char* collective,
                      const std::vector<Record>& hosts) {
    ASSIGN_OR_RETURN(const double seconds, MedianSeconds(hosts, collective, flags_.repeats));
    rows_.push_back({{"plan", plan},
                     {"codec", codec},
                     {"collective", collective},
                     {"seconds", seconds},
                     {"to_tcp", WireSeconds(collective) / seconds}});
    return absl::OkStatus();
  }

  void AddModel(const Assignment& assignment, const char* collective, Record& row) const {
    const Plan& plan = assignment.plan();
    const int links = std::max(plan.levels(), 1);
    const int hops = plan.shape() == Plan::RING ? flags_.hosts - 1 : links;
    const double share = static_cast<double>(Codec(assignment.job().pull()).Bytes(flags_.values)) /
                         (4.0 * static_cast<double>(flags_.values));
    row["model_seconds"] =
        WireSeconds(collective) * share / links + Phases(collective) * hops * delay_;
  }

  void AddCounts(const std::vector<Record>& hosts, const char* collective, Record& row) const {
    for (const char* name : {"payload", "wire"}) {
      std::vector<double> shares;
      for (const Record& host : hosts) {
        for (const Record& bytes : host[collective][name])
          shares.push_back(bytes.get<double>() / (4.0 * static_cast<double>(flags_.values)));
      }
      row[name] = Record::array({std::ranges::min(shares), std::ranges::max(shares)});
    }
    double error = 0;
    double size = 0;
    for (const Record& host : hosts) {
      error += host[collective]["squared_error"].get<double>();
      size += host[collective]["squared_size"].get<double>();
    }
    row["error"] = std::sqrt(error / size);
  }

  const CollectiveFlags flags_;
  // One way, in seconds.
  const double delay_;
  const Network* network_;
  const double goodput_;
  Record rows_;
};

void PrintCollectives(const Record& results, double goodput) {
  Rows rows = {{"PLAN", "CODEC", "COLLECTIVE", "SECONDS", "MODEL", "TO TCP", "PAYLOAD A LINK",
                "ON THE WIRE", "ERROR"}};
  for (const Record& row : results) {
    const auto range = [&](const char* name) {
      return StrFormat("%.4f-%.4f", row[name][0].get<double>(), row[name][1].get<double>());
    };
    rows.push_back({row["plan"], row["codec"], row["collective"],
                    StrFormat("%.3f", row["seconds"].get<double>()), "-",
                    StrFormat("%.2f", row["to_tcp"].get<double>())});
    if (row.contains("method")) {
      rows.back().push_back(row["method"]);
      continue;
    }
    rows.back()[4] = StrFormat("%.3f", row["model_seconds"].get<double>());
    rows.back().insert(rows.back().end(), {range("payload"), range("wire"),
                                           StrFormat("%.2g", row["error"].get<double>())});
  }
  std::cout << FormatTable(rows)
            << StrFormat(
                   "\nOne TCP connection moves %.1f Mbit/s. TO TCP is the time that this takes for "
                   "a host's raw share,\n"
                   "over the time measured. Bytes are the least and the most on any link, in whole "
                   "raw tensors.\n"
                   "ERROR is relative, on normal values.\n",
                   8e-6 * goodput);
}

absl::StatusOr<std::vector<std::string>> PlansToTime(const Flags& flags) {
  const CollectiveFlags& own = flags.collective;
  if (own.levels == 0) {
    if (std::ranges::count(own.plans, "bcube") > 0) return Invalid("--plan bcube needs --levels");
    return own.plans.empty() ? std::vector<std::string>{"ring", "direct"} : own.plans;
  }
  if (CubeSide(own.hosts, own.levels) == 0)
    return Invalid(own.hosts, " hosts fit no BCube of ", own.levels,
                   " levels; use a whole number to that power, such as ", 1 << own.levels);
  if (flags.conditions.delay_ms > 0) return Invalid("a BCube's links take no --delay");
  return own.plans.empty() ? std::vector<std::string>{"bcube", "ring", "direct"} : own.plans;
}

}  // namespace

absl::Status BenchCollective(const Flags& flags) {
  const CollectiveFlags& own = flags.collective;
  ASSIGN_OR_RETURN(const std::vector<std::string> plans, PlansToTime(flags));
  const std::string rate = flags.conditions.rate.empty() ? "100mbit" : flags.conditions.rate;
  CatchStopSignals();
  // A round trip crosses two links.
  ASSIGN_OR_RETURN(const auto network, Network::Create(std::vector<Network::Link>(
                                           own.hosts, {rate, flags.conditions.delay_ms / 2e3})));
  RETURN_IF_ERROR(network->AddCube(own.hosts, own.levels, rate));
  if (!own.tcp.empty()) RETURN_IF_ERROR(network->SetCongestionControl(own.tcp));
  if (flags.conditions.tcp_buffer_bytes > 0)
    RETURN_IF_ERROR(network->SetTcpBuffers(flags.conditions.tcp_buffer_bytes));
  ASSIGN_OR_RETURN(const double goodput, MeasureGoodput(*network));

  Bench bench(flags, network.get(), goodput);
  for (const std::string& plan : plans) {
    for (const std::string& codec : own.codecs) {
      std::cerr << "Timing " << plan << " with " << codec << "\n";
      RETURN_IF_ERROR(bench.TimeTandem(plan, codec));
    }
  }
  if (!own.beside.empty()) RETURN_IF_ERROR(bench.TimePeer());
  if (flags.json) {
    std::cout
        << Record{{"rate", rate}, {"tcp_bytes_per_second", goodput}, {"rows", bench.rows()}}.dump(1)
        << "\n";
  } else {
    PrintCollectives(bench.rows(), goodput);
  }
  return absl::OkStatus();
}

}  // namespace tandem
