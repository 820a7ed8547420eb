#include <random>

#include "absl/strings/str_replace.h"
#include "tests/support/read_data.h"

namespace tandem {
namespace {

using absl::StrReplaceAll;

const std::string kHeader = "size,colour,label\n";
const std::string kBody = "1.5,red,yes\n3.5,dark blue,no\n,red,no\n1.5,?,yes\n3.5,red,yes\n";

absl::StatusOr<Matrix> Csv(const std::string& text, const std::string& data = "") {
  return RowsOfFile("t.csv", text, data);
}

TEST(Csv, NumbersAreScaledCategoriesAreOneHotAndEmptyCellsAreMarked) {
  // size, size empty, dark blue, red, colour empty, label
  EXPECT_EQ(Csv(kHeader + kBody).value(), (Matrix{{-1, 0, 0, 1, 0, 1},
                                                  {1, 0, 1, 0, 0, 0},
                                                  {0, 1, 0, 1, 0, 0},
                                                  {-1, 0, 0, 0, 1, 1},
                                                  {1, 0, 0, 1, 0, 1}}));
}

TEST(Csv, AFileAsPeopleSaveItReadsAsItsCleanTwin) {
  const std::string clean = kHeader + kBody;
  for (const std::string& twin : {
           "\xEF\xBB\xBF" + clean,
           StrReplaceAll(clean, {{"\n", "\r\n"}}),
           StrReplaceAll(clean, {{"\n", "\r"}}),
           StrReplaceAll(clean, {{",", ";"}, {".", ","}}),
           StrReplaceAll(clean, {{",", "\t"}}),
           StrReplaceAll(clean, {{",", ", "}}),
           StrReplaceAll(clean, {{"red", "\"red\""}, {"size", "\"the\nsize, \"\"net\"\"\""}}),
           StrReplaceAll(clean, {{"\n", "\n\n,,\n"}}),
           StrReplaceAll(clean, {{"\n", ",\n"}}),
           StrReplaceAll(clean, {{"?", "NA"}, {"1.5", "+15e-1"}}),
           "Sales of 2024\n\n" + clean,
           "Sales of 2024,,\n" + clean,
           kBody,
           "sep=,\n" + kBody,
           clean.substr(0, clean.size() - 1),
       }) {
    EXPECT_EQ(Csv(twin, "label: '3'").value(), Csv(clean).value()) << twin;
    EXPECT_EQ(DigestOf(twin, "label: '3'").value(), DigestOf(clean).value()) << twin;
  }
  EXPECT_NE(DigestOf(StrReplaceAll(clean, {{"3.5", "3.6"}})), DigestOf(clean));
  EXPECT_NE(DigestOf(StrReplaceAll(clean, {{"red", "pink"}})), DigestOf(clean));
}

TEST(Csv, AHeaderOfWordsIsToldFromWordsAndDoubtIsAnError) {
  const std::string rows = "red,big,yes\nblue,small,no\n";
  EXPECT_EQ(Csv("colour,size,buy\n" + rows, "label: '3'").value().size(), 2);
  EXPECT_EQ(Csv("A title,,\n,below it,\ncolour,size,buy\n" + rows, "label: '3'").value().size(), 2);
  EXPECT_EQ(Csv("pink,huge,no\n" + rows + rows, "label: '3'").value().size(), 5);
  const std::string years = "land,2019,2020,2021\nA,1,5,2\nB,2,3,1\n";
  EXPECT_ERROR(Csv(years), "set data.header");
  EXPECT_EQ(Csv(years, "header: true label: '2021'").value().size(), 2);

  WriteTestFile("a.csv", "colour,size,buy\n" + rows);
  WriteTestFile("b.csv", "color,Size,Buy\n" + rows);
  EXPECT_ERROR(Load("train: 'a.csv' test: 'b.csv' label: '3'"), "is missing");
}

TEST(Csv, IndexesAndIdentifiersGiveNoInputsAndTimestampsKeepTheirSeconds) {
  std::string text = ",id,time,label\n";
  for (int i = 0; i < 20; ++i)
    absl::StrAppend(&text, i, ",H", i, ",", 1700000000 + i % 2, ",", i % 2, "\n");
  EXPECT_THAT(Csv(text).value()[1], testing::ElementsAre(1, 1));
  EXPECT_EQ(Csv(text, "categorical: 'id'").value()[1].size(), 22);
}

TEST(Csv, DatesCanBeCategoriesAndNaCanBeAClass) {
  EXPECT_EQ(
      Csv("day,y\n01.01.2020,NA\n02.01.2020,EU\n", "label: 'y' categorical: ['y', 'day']").value(),
      (Matrix{{1, 0, 1}, {0, 1, 0}}));
}

TEST(Csv, QuotedCellsKeepTheirTextAcrossReads) {
  std::string text = "a,b,c,label\n";
  for (int i = 0; i < 20000; ++i)
    absl::StrAppend(&text, "5\" nail, \"x,\"\"y\"\"\nz\" ,\"p,q\",", i % 2, "\n");
  WriteTestFile("t.csv", text);
  const Schema schema = Load("train: 't.csv'").value().schema;
  EXPECT_THAT(schema.columns(0).values(), testing::ElementsAre("5\" nail"));
  EXPECT_THAT(schema.columns(1).values(), testing::ElementsAre("x,\"y\"\nz"));
  EXPECT_THAT(schema.columns(2).values(), testing::ElementsAre("p,q"));
}

TEST(Csv, AnotherEncodingIsNamedAndNeverGuessed) {
  const std::string latin = kHeader + kBody + "1,caf\xe9,no\n";
  EXPECT_ERROR(Csv(latin),
               "t.csv:7: this line is not utf-8 text; name the file's encoding with data.encoding");
  EXPECT_EQ(DigestOf(latin, "encoding: 'windows-1252'").value(),
            DigestOf(kHeader + kBody + "1,café,no\n").value());
  std::string wide = "\xff\xfe";
  for (const char c : kHeader + kBody) wide += {c, '\0'};
  EXPECT_EQ(DigestOf(wide, "encoding: 'utf-16'").value(), DigestOf(kHeader + kBody).value());
  EXPECT_ERROR(Csv(kBody, "encoding: 'klingon'"), "which iconv does not know");
}

TEST(Csv, ColumnsAndTheTaskCanBeOverridden) {
  const std::string text = "id,zip,y\n1,10,0\n2,20,4\n";
  EXPECT_EQ(Csv(text, "label: 'y' ignore: 'id' categorical: '2' task: REGRESSION").value(),
            (Matrix{{1, 0, -1}, {0, 1, 1}}));
  EXPECT_EQ(Csv(text, "label: 'id'").value(), (Matrix{{-1, -1, 0}, {1, 1, 1}}));
  EXPECT_ERROR(Csv(text, "label: 'Y'"), R"(data.label is "Y", but the columns are "id")");
}

TEST(Csv, TheLabelIsNeverGuessed) {
  const std::string rows = "10,1,5,7\n30,2,6,9\n";
  EXPECT_ERROR(Csv("price,x,y,z\n" + rows),
               R"(add --set data.label=NAME; the columns are "price", "x", "y", "z")");
  for (const char* header : {"a,class,b,c\n", "a,label,target,c\n", "a,label,Label,c\n",
                             "a,label,label,c\n", "a,b,c,rating\n"}) {
    EXPECT_ERROR(Csv(header + rows), "add --set data.label=NAME") << header;
  }
  EXPECT_ERROR(Csv(rows), "which of the 4 columns is the label: add --set data.label=NUMBER");
  EXPECT_ERROR(Csv("a,label,b,c\n" + rows, "ignore: 'label'"), "add --set data.label=NAME");
}

TEST(Csv, TheOnlyColumnNamedLabelOrTargetIsTheLabelWhereverItStands) {
  const auto label = [](const std::string& header, const std::string& data = "") {
    WriteTestFile("t.csv", header + "\n1,2,3\n4,5,6\n");
    return Load("train: 't.csv' " + data).value().schema.label().name();
  };
  EXPECT_EQ(label("Label,y,class"), "Label");
  EXPECT_EQ(label("y,target,z"), "target");
  EXPECT_EQ(label("label,target,z", "ignore: 'label'"), "target");
  EXPECT_EQ(label("price,y,label", "label: 'price'"), "price");
}

TEST(Csv, TheTestFileIsMatchedByNameAndUsesTheTrainingVocabulary) {
  WriteTestFile("a.csv", kHeader + kBody);
  WriteTestFile("b.csv", "label,note,colour,size\nno,x,green,4.5\n");
  const JobData data = Load("train: 'a.csv' test: 'b.csv'").value();
  EXPECT_EQ(RowsOf(*data.test, data.shape), (Matrix{{2, 0, 0, 0, 0, 0}}));
  WriteTestFile("b.csv", kHeader + "1,red,yes.\n");
  EXPECT_ERROR(Load("train: 'a.csv' test: 'b.csv'"), "its labels are not the training data's");
}

TEST(Csv, NoRowIsDroppedAndNoColumnRetyped) {
  std::string long_body;
  for (int i = 0; i < 400; ++i) long_body += kBody;
  EXPECT_ERROR(Csv(kHeader + kBody + "1,red\n"),
               "t.csv:7: this row has 2 cells and the table has 3");
  EXPECT_ERROR(Csv(kHeader + kBody + "1,red,no,4\n"), "t.csv:7: this row has 4 cells");
  EXPECT_ERROR(Csv(kHeader + kBody + "1,red,\n"), "t.csv:7: the label");
  EXPECT_ERROR(Csv(kHeader + kBody + "1,\"red,no\n"),
               "t.csv:7: the quote that opens cell 2 is never closed");
  EXPECT_ERROR(Csv(kHeader + kBody + "big,red,no\n"), "t.csv:7: column");
  EXPECT_ERROR(Csv(kHeader + long_body + "1e999,red,no\n"), "t.csv:2002: column");
  EXPECT_ERROR(Csv("a;y\n1.234;0\n2.500;1\n"), "may be decimal or may group thousands");
  EXPECT_ERROR(Csv(kHeader), "t.csv");
  EXPECT_ERROR(Csv("a,label\n1,no\n2,no\n"), "every label is");
}

TEST(Csv, DamagedTextGivesRowsOrAnErrorThatNamesTheFile) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::string text = kHeader + kBody;
    for (int i = 0; i < 6; ++i) text[random() % text.size()] = ",;\"\n\r\t .1a\xc3"[random() % 11];
    text.resize(1 + random() % text.size());
    if (const auto rows = Csv(text); !rows.ok()) {
      EXPECT_ERROR(rows, "t.csv") << text;
    }
  }
}

}  // namespace
}  // namespace tandem
