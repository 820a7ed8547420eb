// tandem-bench: the executable that `tandem bench` becomes.

#include <map>
#include <string>

#include "common/base/status.h"
#include "common/net/rpc.h"
#include "tools/bench/benchmarks.h"
#include "tools/ctl/command_line.h"

namespace tandem {
namespace {

absl::Status RunBenchmark(const std::string& name, const Flags& flags) {
  const std::map<std::string, Command> commands = {{"bench chaos", BenchChaos},
                                                   {"bench clicks", WriteClicks},
                                                   {"bench codec", BenchCodec},
                                                   {"bench collective", BenchCollective},
                                                   {"bench collective-member", RunCollectiveMember},
                                                   {"bench hosts", RunOnHosts},
                                                   {"bench join", BenchJoin},
                                                   {"bench ops", BenchOps},
                                                   {"bench quality", BenchQuality},
                                                   {"bench relays", BenchRelays},
                                                   {"bench shard", BenchShard},
                                                   {"bench soak", BenchSoak},
                                                   {"bench step", BenchStep},
                                                   {"bench stragglers", BenchStragglers},
                                                   {"bench table", BenchTable},
                                                   {"bench traffic", BenchTraffic},
                                                   {"bench train", BenchTrain}};
  if (!commands.contains(name)) return Invalid("that is no benchmark; run `tandem ", name, "`");
  InitRpc();
  return commands.at(name)(flags);
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) { return tandem::RunCommandLine(argc, argv, tandem::RunBenchmark); }
