// tests/python/parquet_test.py reads files that pandas, Polars and DuckDB have written.

#include <random>

#include "tests/support/expect.h"
#include "worker/data/parquet/parquet_folder.h"
#include "worker/data/parquet/row_group_shares.h"

namespace tandem {
namespace {

using testing::ElementsAre;

TEST(DealRowGroups, GivesWholeGroupsInTurn) {
  EXPECT_THAT(DealRowGroups({10, 10, 10, 9}, 1, 2),
              ElementsAre(RowRange{0, 0}, RowRange{0, 10}, RowRange{0, 0}, RowRange{0, 9}));
}

TEST(DealRowGroups, GivesEachRowToOnePartAndEachPartAboutAsMany) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const int parts = 1 + trial % 7;
    std::vector<int64_t> groups(1 + random() % 30);
    std::vector<std::vector<int>> readers;
    for (int64_t& rows : groups)
      readers.emplace_back(rows = static_cast<int64_t>(random() % (trial % 2 == 0 ? 4 : 50)));
    std::vector<int64_t> sizes(parts);
    for (int part = 0; part < parts; ++part) {
      const std::vector<RowRange> share = DealRowGroups(groups, part, parts);
      for (size_t group = 0; group < groups.size(); ++group) {
        for (int64_t row = share[group].begin; row < share[group].end; ++row, ++sizes[part])
          ++readers[group].at(row);
      }
    }
    EXPECT_THAT(readers, testing::Each(testing::Each(1)));
    const auto [least, most] = std::ranges::minmax(sizes);
    EXPECT_LE(most - least, std::max<int64_t>(least / 4, 1));
  }
}

TEST(ChooseParquetFiles, TakesTheRowsAndNothingElse) {
  EXPECT_THAT(ChooseParquetFiles({"y=2/part-0.snappy.parquet", "_SUCCESS", "_metadata", "LICENSE",
                                  "README.md", "y=1/000000_0", "y=2/.part-0.snappy.parquet.crc",
                                  "_temporary/0/a.parquet", "_y=test/b.PQ", "y=train/c.parquet"})
                  .value(),
              ElementsAre("_y=test/b.PQ", "y=1/000000_0", "y=2/part-0.snappy.parquet",
                          "y=train/c.parquet"));
}

TEST(ChooseParquetFiles, RefusesWhatIsNotOneTable) {
  EXPECT_ERROR(ChooseParquetFiles({"a.parquet", "_delta_log/0.json"}), "Delta Lake");
  EXPECT_ERROR(ChooseParquetFiles({"data/train-0.parquet", "data/test-0.parquet"}),
               "both data/test-0.parquet and data/train-0.parquet");
}

}  // namespace
}  // namespace tandem
