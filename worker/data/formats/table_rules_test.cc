// Tables as people save them, and as a model of an earlier release reads them.

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/schema/schema.h"
#include "tests/support/read_data.h"
#include "worker/data/scan_files.h"

namespace tandem {
namespace {

using absl::StrReplaceAll;
using testing::ElementsAre;
using testing::HasSubstr;

const std::string kHouses =
    "town,built,area,label\n"
    "Århus,1970-01-02,1250.5,310000\n"
    "Köln,1970-01-14,980,1275000\n"
    "Århus,1970-02-03,2100.25,450000\n"
    "Köln,1970-03-01,750,199000\n";

absl::StatusOr<std::shared_ptr<const Scan>> ScanOf(const std::string& text,
                                                   const std::string& data = "",
                                                   ScanOptions options = {}) {
  options.config = Parse<DataConfig>(data);
  return ScanFiles(WriteTestFile("t.csv", text), "", options);
}

Column FirstColumn(const std::string& text, const std::string& data = "") {
  return ScanOf(text, data).value()->schema.columns(0);
}

// A table with these cells in its first column.
std::string TableOf(const std::vector<std::string>& cells, char delimiter = ',') {
  std::string text = absl::StrFormat("x%clabel\n", delimiter);
  for (size_t i = 0; i < cells.size(); ++i)
    absl::StrAppendFormat(&text, "\"%s\"%c%c\n", cells[i], delimiter, "ab"[i % 2]);
  return text;
}

std::vector<std::string> After(int count, const std::string& usual, const std::string& last) {
  std::vector<std::string> cells(count, usual);
  cells.push_back(last);
  return cells;
}

TEST(TableRules, EverySpellingOfATableHasItsDigest) {
  for (const std::string& twin : std::vector<std::string>{
           "town,built,area,label\n"
           "A\u030Arhus,1/2/1970,\"1,250.50\",\"310,000\"\n"
           "KÖLN,1/14/1970,980.00,\"1,275,000\"\n"
           "århus,2/3/1970,\"2,100.25\",\"450,000\"\n"
           "Ko\u0308ln,3/1/1970,750.00,\"199,000\"\n",
           "town;built;area;label\n"
           "Århus;02.01.70;1.250,50;310.000\n"
           "Köln;14.01.70;980;1.275.000\n"
           "Århus;03.02.70;2.100,25;450.000\n"
           "Köln;01.03.70;750;199.000\n"
           "Summe;;5.080,75;2.234.000\n;;;\n",
           "Unnamed: 0\ttown\tbuilt\tarea\tlabel\n"
           "0\tÅrhus\t2 Jan 1970\t1 250,5\t310 000\n"
           "1\tKöln\t14 Jan 1970\t980\t1 275 000\n"
           "2\tÅrhus\t3 Feb 1970\t2 100,25\t450 000\n"
           "3\tKöln\t1 Mar 1970\t750\t199 000\n",
           kHouses + "Total,,5080.75,2234000",
           kHouses + "Total:,,1270.19,2234000\n",
           kHouses + ",,5080.75,2234000\n",
           StrReplaceAll(kHouses, {{"1275000\n", "1275000\nJanuary Total,,2230.5,1585000\n"}}) +
               "Spring Total,,2850.25,649000\nGrand Total,,5080.75,2234000\n",
       }) {
    EXPECT_EQ(DigestOf(twin).value(), DigestOf(kHouses).value()) << twin;
    EXPECT_EQ(RowsOfFile("t.csv", twin).value(), RowsOfFile("t.csv", kHouses).value()) << twin;
  }
  const Schema schema = ScanOf(kHouses).value()->schema;
  EXPECT_EQ(schema.columns(1).mean(), (1 + 13 + 33 + 59) / 4.0 * 86400);
  EXPECT_THAT(schema.columns(0).values(), ElementsAre("Århus", "Köln"));
}

TEST(TableRules, CaseIsKeptWhereItMatters) {
  const std::string text = "x,label\nab,Yes\naB,no\nab,YES\n";
  EXPECT_THAT(FirstColumn(text).values(), ElementsAre("ab"));
  EXPECT_THAT(FirstColumn(text, "case_sensitive: 'x'").values(), ElementsAre("ab", "aB"));
  EXPECT_THAT(ScanOf(text).value()->notes,
              testing::Contains(HasSubstr(R"("YES" is taken for "Yes")")));
  EXPECT_EQ(ScanOf(text, "categorical: 'label'").value()->schema.label().values_size(), 3);
  const auto hashed = [](const std::string& table) {
    return Digest(*ScanOf(table, "", {.wanted = Wanted::kKeys}).value()).value();
  };
  EXPECT_NE(hashed(text), hashed(StrReplaceAll(text, {{"aB", "ab"}})));
  EXPECT_EQ(hashed(TableOf({"True", "FALSE"})), hashed(TableOf({"true", "false"})));
}

TEST(TableRules, OtherFilesAndPartsMaySpellACategoryOtherwise) {
  WriteTestFile("0.csv", "x,label\nRed,Yes\nblue,no\n");
  WriteTestFile("1.csv", "x,label\nBLUE,NO\nred,yes\n");
  const JobData data =
      Load("train: '{rank}.csv' test: '1.csv' partitioned: true", "workers: 2").value();
  EXPECT_THAT(data.schema.label().values(), ElementsAre("no", "Yes"));
  EXPECT_EQ(RowsOf(*data.test, data.shape), (Matrix{{1, 0, 0}, {0, 1, 1}}));
}

TEST(TableRules, AMarkThatMayGroupThousandsIsNeverGuessed) {
  EXPECT_ERROR(ScanOf(TableOf({"1,234", "2,345"})), "--set data.decimal=.");
  EXPECT_EQ(FirstColumn(TableOf({"1,234", "2,346"}), "decimal: '.'").mean(), 1790);
  EXPECT_EQ(FirstColumn(TableOf({"950", "1,250"})).mean(), 1100);
  EXPECT_EQ(FirstColumn(TableOf({"950", "1.250"}, ';')).mean(), 1100);
  EXPECT_ERROR(ScanOf(TableOf({"950", "1,250"}, ';')), "may be decimal or may group thousands");
  EXPECT_ERROR(ScanOf(TableOf(After(1500, "5", "1,250"))),
               "t.csv:1502: column \"x\" has \"1,250\"");
  EXPECT_ERROR(ScanOf(TableOf(After(1500, "5", "1.250"), ';')), "t.csv:1502");
  EXPECT_ERROR(ScanOf(TableOf({"1.5", "2.5", "12,34"})), "t.csv:4: column \"x\" holds numbers");

  const Schema known = ScanOf(TableOf({"1,000.5", "2"})).value()->schema;
  EXPECT_EQ(ScanOf(TableOf({"1,234"}), "", {.known = &known}).value()->origins[0], 1234);
  EXPECT_ERROR(ScanOf(TableOf({"1,234"}, ';'), "", {.known = &known}), "data.decimal");
}

TEST(TableRules, TheOrderOfDayAndMonthIsShownOrStated) {
  const std::string doubtful = TableOf({"01/01/1970", "01/03/1970"});
  EXPECT_ERROR(ScanOf(doubtful), "t.csv:3: column \"x\" has the date \"01/03/1970\"");
  EXPECT_ERROR(ScanOf(doubtful), "--set data.date_order=DAY_FIRST");
  EXPECT_EQ(FirstColumn(doubtful, "date_order: MONTH_FIRST").mean(), 86400);
  EXPECT_EQ(FirstColumn(doubtful, "categorical: 'x'").values_size(), 2);
  EXPECT_ERROR(ScanOf(TableOf({"13/01/1970", "01/13/1970"})),
               "t.csv:3: column \"x\" has its dates");
  EXPECT_ERROR(ScanOf(TableOf({"13/01/55", "14/01/99"})), "whose century is in doubt");
  EXPECT_ERROR(ScanOf(TableOf(After(20, "1970-01-01", "soon"))),
               "t.csv:22: column \"x\" holds dates");

  const auto late = ScanOf(TableOf(After(1500, "01/02/1970", "01/13/1970"))).value();
  EXPECT_EQ(late->origins[0], 86400);
  EXPECT_EQ(ScanOf(doubtful, "", {.known = &late->schema}).value()->schema.columns(0).mean(),
            86400);
  EXPECT_TRUE(FirstColumn(TableOf(After(1500, "", "1970-01-02"))).date());
}

TEST(TableRules, ARowThatMayBeTotalsIsRefusedUntilTheJobSays) {
  for (const std::string last :
       {"Total,,1,2\n", "Average,,1270,558500\n", "Kaikki,,5080.75,2234000\n"}) {
    EXPECT_ERROR(ScanOf(kHouses + last), "t.csv:6: the last row may hold totals") << last;
    EXPECT_EQ(DigestOf(kHouses + last, "totals: true").value(), DigestOf(kHouses).value());
    EXPECT_EQ(ScanOf(kHouses + last, "totals: false").value()->rows(), 5);
  }
  EXPECT_ERROR(ScanOf(StrReplaceAll(kHouses, {{"label\n", "label\nTotal,,5080.75,2234000\n"}})),
               "t.csv:2: this row may hold totals");
  EXPECT_ERROR(ScanOf("a,b,c,name,label\n4,4,4,Total,1\n1,1,1,x,0\n3,3,3,y,1\n"),
               "t.csv:2: this row");
  EXPECT_ERROR(ScanOf(kHouses + "All,,9000,9000000\n", "partitioned: true"), "may hold totals");
  EXPECT_THAT(ScanOf(kHouses + "Total,,5080.75,2234000\n").value()->notes,
              testing::Contains(HasSubstr("t.csv:6 is taken for totals")));
}

TEST(TableRules, ACategoryNamedTotalIsData) {
  const auto scan =
      ScanOf("brand,litres,label\nTotal,5,1\nEsso,7,0\nTotal,9,0\nTotal,4,1\n").value();
  EXPECT_EQ(scan->rows(), 4);
  EXPECT_EQ(ScanOf("user,film,label\nann,Up,2\nbob,Up,3\nann,Total Recall,5\n").value()->rows(), 3);
  EXPECT_EQ(ScanOf("brand,litres,label\nTotal,5,1\n", "", {.known = &scan->schema}).value()->rows(),
            1);
}

TEST(TableRules, ACategoryNamedAllIsDataThoughItRepeatsTheSumOfOneRowOrNone) {
  EXPECT_EQ(ScanOf("plan,age,label\nAll,,0\nweb,,1\nAll,,1\nAll,,0\nweb,22,1\n").value()->rows(),
            5);
  EXPECT_EQ(DigestOf(kHouses + "All,,5080.75,2234000\n").value(), DigestOf(kHouses).value());
}

TEST(TableRules, ACategoryDoesNotDecideTheDecimalMark) {
  EXPECT_EQ(FirstColumn("x,tags,label\n1.125,\"1,2\",0\n2.375,a,1\n4.125,b,1\n2.375,c,0\n").mean(),
            2.5);
  EXPECT_EQ(FirstColumn("x;tags;label\n1,125;1.2;0\n2,375;a;1\n4,125;b;1\n2,375;c;0\n").mean(),
            2.5);
}

TEST(TableRules, ACategoryThatMayMeanEmptyIsNoted) {
  for (const std::string word : {"None", "-"}) {
    const std::string text = TableOf({word, word, "3", word, "4.5"});
    EXPECT_THAT(ScanOf(text).value()->notes,
                testing::Contains(HasSubstr(word + "\" is read as a category")));
    EXPECT_EQ(FirstColumn(text, "missing: '" + word + "'").mean(), 3.75);
  }
}

TEST(TableRules, NumbersNamedAsIdsAreKeys) {
  const std::string text = "user_id,movieId,ITEM ID,userid,paid,label\n1,2,3,4,5,0\n6,7,8,9,9,1\n";
  const auto scan = ScanOf(text, "numeric: 'userid'", {.wanted = Wanted::kKeys}).value();
  std::vector<Column::Kind> kinds;
  for (const Column& column : scan->schema.columns()) kinds.push_back(column.kind());
  EXPECT_THAT(kinds, ElementsAre(Column::CATEGORY, Column::CATEGORY, Column::CATEGORY,
                                 Column::NUMBER, Column::NUMBER));
  EXPECT_EQ(FirstColumn(text).kind(), Column::NUMBER);
}

TEST(TableRules, AStoredModelOrJobReadsAsItsReleaseDid) {
  const std::string text =
      "Unnamed: 0,user_id,town,day,label\n0,7,Ely,1/2/1970,1\n1,8,ELY,1/3/1970,2\n"
      "2,9,7.0,1/3/1970,4\n3,24,Total,,7\n";
  const Schema no_rules;
  const auto job = ScanOf(text, "", {.reading_rules = &no_rules}).value();
  // What `tandem data inspect` of the release before these rules printed.
  EXPECT_EQ(Digest(*job).value(), 0xe432d32989377812U);
  EXPECT_THAT(job->schema.columns(2).values(), ElementsAre("Ely", "ELY", "7.0", "Total"));
  EXPECT_EQ(Digest(*ScanOf(text, "", {.known = &job->schema}).value()).value(),
            Digest(*job).value());
  EXPECT_EQ(ScanOf(text, "", {.wanted = Wanted::kKeys, .reading_rules = &no_rules})
                .value()
                ->schema.columns(1)
                .kind(),
            Column::NUMBER);
}

}  // namespace
}  // namespace tandem
