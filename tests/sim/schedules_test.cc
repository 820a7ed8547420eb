// Seeded schedules of faults. TANDEM_SEEDS=FIRST-LAST runs others.

#include <cstdlib>
#include <iostream>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "tests/sim/schedule.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

// The usual seeds must lead to each of `events`. The `rare` ones have found rare faults.
void RunSeeds(Cluster cluster, const char* usual, const std::vector<int>& rare,
              const std::vector<std::string>& events) {
  const char* range = std::getenv("TANDEM_SEEDS");
  const std::vector<std::string> ends = absl::StrSplit(range == nullptr ? usual : range, '-');
  std::map<std::string, int> seen;
  for (const std::string& event : events) seen[event] = 0;
  int failures = 0;
  std::vector<int> seeds = range == nullptr ? rare : std::vector<int>();
  for (int seed = std::stoi(ends.front()); seed <= std::stoi(ends.back()); ++seed)
    seeds.push_back(seed);
  for (const int seed : seeds) {
    const absl::StatusOr<JobLog> log = RunSchedule(seed, cluster);
    if (!log.ok()) {
      ADD_FAILURE() << "replay with TANDEM_SEEDS=" << seed << "\n" << log.status().message();
      ASSERT_LT(++failures, 3);
      continue;
    }
    for (auto& [text, count] : seen) {
      for (const JobEvent& event : log->events())
        count += absl::StrContains(event.text(), text) ? 1 : 0;
    }
  }
  for (const auto& [text, count] : seen) {
    std::cout << count << " times: " << text << "\n";
    EXPECT_TRUE(count > 0 || range != nullptr) << text;
  }
}

TEST(Schedules, NothingIsLostOrDoubledAndEveryJobEnds) {
  RunSeeds(Cluster::kShards, "1-600", {1756, 1830, 2909, 3185, 8410},
           {"has joined, at round", "its chunks move", "starting from checkpoint", "taken up",
            "set aside", "was stopped", "has been silent", "cannot store", "it is bypassed",
            "had part of the table", "hot rows were summed", "chosen again",
            "the coordinator is stopping", "waits to go on", "cut short"});
}

TEST(Schedules, LikewiseWhereRoundsDoNotWaitForStragglers) {
  RunSeeds(
      Cluster::kStragglers, "1-250", {8554},
      {"an update was late", "than the shards keep", "does not wait for it", "its chunks move",
       "has joined, at round", "it is bypassed", "starting from checkpoint", "waits to go on"});
}

// Each worker counts its own updates in every row that it pulls, before and after a shard is lost.
TEST(Schedules, LikewiseWhereATablesShardsAreLost) {
  RunSeeds(Cluster::kTables, "1-200", {},
           {"backups take over", "of which no other copy is left", "is on 2 shards",
            "is on 3 shards", "shard s1 has joined", "keeps no backups", "hot rows were summed",
            "an update was late", "a checkpoint had only changed rows"});
}

TEST(Schedules, LikewiseWhereWorkersOwnTheChunks) {
  RunSeeds(Cluster::kPeers, "1-300", {492, 1146, 1148, 1150, 1461},
           {"plan ring", "plan BCube(2,2)", "plan BCube(2,3)", "goes on with the direct plan",
            "has joined, at round", "starting from checkpoint", "had part of the model", "taken up",
            "no stream", "waits to go on"});
}

}  // namespace
}  // namespace tandem
