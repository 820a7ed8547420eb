// The formats as a model with a table reads them.

#include "absl/strings/str_replace.h"
#include "tests/support/read_data.h"

namespace tandem {
namespace {

using Keys = std::vector<uint64_t>;

std::string CriteoLine(const std::string& label, const std::string& count,
                       const std::string& category) {
  return absl::StrCat(label, "\t", count, std::string(13, '\t'), category, std::string(25, '\t'),
                      "\n");
}

absl::StatusOr<JobData> LoadFor(const std::string& model, const std::string& contents,
                                const std::string& data = "test: 'file'") {
  WriteTestFile("file", contents);
  return Load("train: 'file' " + data, "model { " + model + " {} }");
}

Example At(const Dataset& dataset, int64_t index) {
  Example example;
  EXPECT_OK(dataset.Read(index, std::nullopt, example));
  return example;
}

TEST(Criteo, CountsAreCutToThreeBitsAndCategoriesHashed) {
  const JobData data =
      LoadFor("deepfm", CriteoLine("1", "64", "68fd1e64") + CriteoLine("0", "79", "68fd1e64") +
                            CriteoLine("0", "80", "05db9164") + CriteoLine("0", "", ""))
          .value();
  EXPECT_EQ(data.shape.features, 39);
  EXPECT_EQ(At(*data.train, 0).label, 1);
  const Keys first = At(*data.train, 0).keys;
  EXPECT_EQ(At(*data.train, 1).keys, first);
  for (const int row : {2, 3}) {
    for (int i = 0; i < 39; ++i) {
      EXPECT_EQ(At(*data.train, row).keys[i] >> 52, i);
      EXPECT_EQ(At(*data.train, row).keys[i] != first[i], i == 0 || i == 13);
    }
  }
  EXPECT_THAT(At(*data.train, 3).values, testing::Each(1));
}

TEST(Criteo, TheLastRowsAreHeldOut) {
  std::string text;
  for (int i = 0; i < 20; ++i) text += CriteoLine(i < 18 ? "0" : "1", "1", "ab");
  const JobData data = LoadFor("deepfm", text, "").value();
  ASSERT_EQ(data.test->size(), 2);
  EXPECT_EQ(At(*data.test, 0).label + At(*data.test, 1).label, 2);
  EXPECT_EQ(At(*LoadFor("deepfm", text, "holdout_last: false")->test, 0).label, 0);
}

TEST(Criteo, HowItWasSavedChangesNothing) {
  const std::string text = CriteoLine("1", "5", "ab") + CriteoLine("0", "-1", "cd");
  const std::string saved =
      absl::StrReplaceAll(CriteoLine("label", "I1", "C1") + text, {{"\n", "\r\n"}, {"5", "5.0"}});
  EXPECT_EQ(DigestOf("\xEF\xBB\xBF" + saved + "\r\n").value(),
            DigestOf(text, "format: CRITEO").value());
}

TEST(Criteo, AnotherLabelIsRefusedAndNotIgnored) {
  EXPECT_ERROR(LoadFor("deepfm", CriteoLine("1", "5", "ab"), "format: CRITEO label: 'C3'"),
               "whose label cannot be chosen");
}

TEST(Criteo, AMalformedRowNamesItsLine) {
  const std::string good = CriteoLine("1", "5", "ab");
  EXPECT_ERROR(LoadFor("deepfm", good + "0\t1\n"),
               "file:2: this row has 2 cells, and Criteo's have 40");
  EXPECT_ERROR(LoadFor("deepfm", good + CriteoLine("2", "5", "ab")), "file:2: the label is \"2\"");
  EXPECT_ERROR(LoadFor("deepfm", good + good + CriteoLine("0", "5.479", "ab")),
               "file:3: column I1 holds whole numbers, but has \"5.479\"");
}

TEST(Ratings, AreAUserAnItemAndANumber) {
  const JobData data = LoadFor("matrix_factorization",
                               "userId,movieId,rating,timestamp\n7,7,4,99\n7,9007199254740993,2,"
                               "98\n8,9007199254740992,3,97\n")
                           .value();
  EXPECT_EQ(data.shape.features, 2);
  EXPECT_EQ(data.shape.classes, 0);
  EXPECT_EQ(data.schema.label().mean(), 3);
  const Keys first = At(*data.train, 0).keys;
  EXPECT_NE(first[0], first[1]);
  EXPECT_EQ(At(*data.train, 1).keys[0], first[0]);
  EXPECT_NE(At(*data.train, 1).keys[1], At(*data.train, 2).keys[1]);
  for (const auto& [other, settings] :
       {std::pair{"7\t7.0\t4\n7\t1\t2\n", "test: 'file' label: '3'"},
        {"rating;user;item\n4;7;7\n2;7;1\n", "test: 'file'"}}) {
    const JobData same = LoadFor("matrix_factorization", other, settings).value();
    EXPECT_EQ(At(*same.train, 0).keys, first) << other;
    EXPECT_EQ(At(*same.train, 0).target, 1);
  }
}

TEST(Ratings, ColumnsAreFoundByTheirNames) {
  const JobData data =
      LoadFor("matrix_factorization", "timestamp,rating,movieId,userId\n9,4,8,7\n8,2,1,7\n")
          .value();
  EXPECT_EQ(data.schema.columns(0).kind(), Column::IGNORED);
  EXPECT_EQ(data.schema.columns(2).kind(), Column::CATEGORY);
}

TEST(Ratings, NoColumnIsTakenByItsPlaceAlone) {
  const auto load = [](const std::string& header, const std::string& data = "") {
    return LoadFor("matrix_factorization", header + "1,2,3,4\n5,6,7,8\n", data);
  };
  EXPECT_ERROR(load(""), "add --set data.label=NUMBER");
  EXPECT_ERROR(load("user,item,time,stars\n"), "add --set data.label=NAME");
  EXPECT_ERROR(load("time,buyer,book,rating\n"), "which two columns are the user and the item");
  EXPECT_ERROR(load("user_id,user_age,item,rating\n"), "which two columns are the user");
  const Schema schema =
      load("time,buyer,book,stars\n", "label: 'stars' categorical: ['buyer', 'book']")
          .value()
          .schema;
  EXPECT_EQ(schema.label().mean(), 6);
  EXPECT_EQ(schema.columns(0).kind(), Column::IGNORED);
  EXPECT_EQ(schema.columns(2).kind(), Column::CATEGORY);
}

TEST(Ratings, MayHaveDoubleColons) {
  const JobData data = LoadFor("matrix_factorization", "7::8::4::99\n7::1::2::98\n",
                               "test: 'file' delimiter: ':' label: '5'")
                           .value();
  EXPECT_EQ(At(*data.train, 0).keys.size(), 2);
  EXPECT_EQ(data.schema.label().mean(), 3);
}

TEST(Ratings, AMalformedRowNamesItsLine) {
  EXPECT_ERROR(LoadFor("matrix_factorization", "u,i,rating\n1,1,4\n2,2,3\n1,2,good\n"),
               "file:4: column \"rating\" holds numbers");
  EXPECT_ERROR(LoadFor("matrix_factorization", "u,i,rating\n1,1,4\n2,2,3\n1,2\n"),
               "file:4: this row has 2 cells");
  EXPECT_ERROR(LoadFor("matrix_factorization", "u,rating\n1,4\n2,3\n"), "three columns");
}

TEST(Keys, ANumberIsItsColumnsKeyWithAValueAndAnIndexIsAKey) {
  const JobData table = LoadFor("deepfm", "x,town,label\n1,Ely,a\n3,Rye,b\n,Rye,b\n").value();
  EXPECT_EQ(At(*table.train, 0).keys[0], At(*table.train, 1).keys[0]);
  EXPECT_NE(At(*table.train, 0).keys[0], At(*table.train, 2).keys[0]);
  EXPECT_THAT(At(*table.train, 0).values, testing::ElementsAre(-1, 1));
  const JobData sparse = LoadFor("sparse_linear", "1 3:1 4000000000:1\n0 1:1\n").value();
  EXPECT_EQ(At(*sparse.train, 0).keys, Keys({3, 4000000000}));
}

}  // namespace
}  // namespace tandem
