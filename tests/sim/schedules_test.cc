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

TEST(Schedules, NothingIsLostOrDoubledAndEveryJobEnds) {
  const char* range = std::getenv("TANDEM_SEEDS");
  const std::vector<std::string> ends = absl::StrSplit(range == nullptr ? "1-600" : range, '-');
  std::map<std::string, int> seen;
  for (const char* event :
       {"has joined, at round", "its chunks move", "starting from checkpoint", "taken up",
        "set aside", "was stopped", "has been silent", "cannot store", "it is bypassed",
        "had part of the table", "hot rows were summed", "chosen again"}) {
    seen[event] = 0;
  }
  int failures = 0;
  // These have found rare faults.
  std::vector<int> seeds =
      range == nullptr ? std::vector{1756, 1830, 2909, 3185} : std::vector<int>();
  for (int seed = std::stoi(ends.front()); seed <= std::stoi(ends.back()); ++seed)
    seeds.push_back(seed);
  for (const int seed : seeds) {
    const absl::StatusOr<JobLog> log = RunSchedule(seed);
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

}  // namespace
}  // namespace tandem
