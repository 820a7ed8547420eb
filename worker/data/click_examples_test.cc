#include "worker/data/click_examples.h"

#include <map>
#include <set>

#include "tests/support/read_data.h"
#include "worker/data/clicks.h"

namespace tandem {
namespace {

using testing::ElementsAre;

constexpr char kHistory[] =
    "user,item,time\n"
    "ann,d,4\nann,a,1\nann,c,3\nann,b,3\n"
    "bob,e,9\nbob,a,8\nbob,e,2\n"
    "cy,b,7\n";

absl::StatusOr<JobData> LoadClicks(const std::string& contents, const std::string& data = "",
                                   const std::string& rest = "") {
  WriteTestFile("clicks.csv", contents);
  return Load("train: 'clicks.csv' " + data, "model { ranking { negatives: 3 } } " + rest);
}

// For each user in the order of the files: the training items, "|", and the test items.
std::vector<std::string> SplitOf(const absl::StatusOr<JobData>& data) {
  if (!data.ok()) return {data.status().ToString()};
  const ClickHistory& history = *data->ranking_test->history;
  const Column& items = data->schema.columns(data->schema.clicks().item());
  const auto names = [&](absl::Span<const int32_t> numbers) {
    std::string text;
    for (const int32_t item : numbers)
      text += item < 0 ? "?" : items.values(history.name_places[item]);
    return text;
  };
  std::vector<std::string> split;
  for (int32_t user = 0; user < history.users.size(); ++user) {
    split.push_back(names(history.seen.Of(user)) + "|" +
                    names(data->ranking_test->relevant.Of(user)));
  }
  return split;
}

TEST(Clicks, TheLatestAreHeldOutAndARepeatedClickHasItsFirstTime) {
  EXPECT_THAT(SplitOf(LoadClicks(kHistory)), ElementsAre("abc|d", "e|a", "b|"));
  // Of equal times, the later row is the later click.
  for (const char* half : {"holdout_items: 2", "holdout: 0.5"})
    EXPECT_THAT(SplitOf(LoadClicks(kHistory, half)), ElementsAre("ac|bd", "e|a", "b|"));
  EXPECT_THAT(SplitOf(LoadClicks(kHistory, "holdout_items: 9")), ElementsAre("a|bcd", "e|a", "b|"));
  EXPECT_THAT(SplitOf(LoadClicks(kHistory, "split: GLOBAL holdout: 0.3")),
              ElementsAre("abcd|", "e|a", "|b"));
}

TEST(Clicks, WithNoTimeTheFileOrTheSeedGivesTheOrder) {
  EXPECT_THAT(SplitOf(LoadClicks(kHistory, "time: '' holdout_last: true")),
              ElementsAre("acd|b", "e|a", "b|"));
  std::set<std::string> splits;
  for (int seed = 0; seed < 40; ++seed)
    splits.insert(SplitOf(LoadClicks(kHistory, "time: ''", absl::StrCat("seed: ", seed)))[0]);
  EXPECT_THAT(splits, ElementsAre("abc|d", "abd|c", "acd|b", "bcd|a"));
}

TEST(Clicks, ATestFileLosesWhatWasSeenAndKeepsNewUsersAndItems) {
  WriteTestFile("test.csv", "item,user\na,ann\nx,ann\ny,ann\nx,ann\nc,cy\na,dee\ne,bob\n");
  const absl::StatusOr<JobData> data = LoadClicks(kHistory, "test: 'test.csv'");
  EXPECT_THAT(SplitOf(data), ElementsAre("abcd|??", "ae|", "b|c", "|a"));
  EXPECT_THAT(data->ranking_test->users, testing::UnorderedElementsAre(0, 2, 3));
  EXPECT_EQ(
      LoadClicks(kHistory, "test: 'test.csv'", "eval { users: 2 }")->ranking_test->users.size(), 2);
}

TEST(Clicks, NegativesAreDrawnEvenlyFromTheItemsThatTheUserHasNotSeen) {
  WriteTestFile("test.csv", "user,item\nbob,a\n");
  const JobData data =
      LoadClicks("user,item\nann,a\nann,c\nann,d\nbob,b\nbob,e\nbob,f\n", "test: 'test.csv'")
          .value();
  const ClickHistory& history = *data.ranking_test->history;
  ASSERT_EQ(data.train->size(), 6);
  std::map<int32_t, int> counts;
  Example example;
  for (uint64_t noise = 0; noise < 3000; ++noise) {
    ASSERT_OK(data.train->Read(1, noise, example));
    ASSERT_EQ(example.keys.size(), 8);
    ASSERT_EQ(history.catalogue.Find(example.keys[1]), 2);
    for (size_t at = 0; at < 8; at += 2) ASSERT_EQ(history.users.Find(example.keys[at]), 0);
    for (size_t at = 3; at < 8; at += 2) ++counts[history.catalogue.Find(example.keys[at]).value()];
  }
  const auto a_third = testing::AllOf(testing::Gt(2800), testing::Lt(3200));
  EXPECT_THAT(counts, ElementsAre(testing::Pair(1, a_third), testing::Pair(4, a_third),
                                  testing::Pair(5, a_third)));
}

TEST(Clicks, ColumnsAreFoundByNameOrStated) {
  const auto split = ElementsAre("7|8");
  EXPECT_THAT(SplitOf(LoadClicks("Timestamp;rating;Movie_ID;userId\n2;5;8;1\n1;4;7;1\n")), split);
  EXPECT_THAT(SplitOf(LoadClicks("song,user\n7,1\n8,1\n", "holdout_last: true")), split);
  EXPECT_THAT(SplitOf(LoadClicks("1,7\n1,8\n1,7.0\n", "holdout_last: true")), split);
  EXPECT_THAT(SplitOf(LoadClicks("2,8,1\n1,7,1\n", "user: '3' item: '2' time: '1'")), split);
}

TEST(Clicks, WhatIsUnclearOrHasNothingToTestIsRefused) {
  EXPECT_ERROR(LoadClicks("book,reader\n7,1\n8,1\n"), "--set data.user=COLUMN");
  EXPECT_ERROR(LoadClicks("user,customer,item\n1,1,7\n"), R"("user" or "customer")");
  EXPECT_ERROR(LoadClicks(kHistory, "user: 'item'"), "must be different columns");
  EXPECT_ERROR(LoadClicks(kHistory, "time: 'day'"), R"(data.time is "day")");
  EXPECT_ERROR(LoadClicks("user,item\n1,7\n,8\n"), R"(:3: column "user" is empty)");
  EXPECT_ERROR(LoadClicks("user,item\n1,7\n2,7\n"), "every click is on one item");
  EXPECT_ERROR(LoadClicks("user,item\n1,7\n2,8\n"), "has two items");
  EXPECT_ERROR(LoadClicks(kHistory, "test: 'clicks.csv'"), "nothing to test");
  EXPECT_ERROR(LoadClicks(kHistory, "time: '' split: GLOBAL"), "has no time");
}

}  // namespace
}  // namespace tandem
