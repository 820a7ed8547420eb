#include "absl/strings/str_replace.h"
#include "common/base/process.h"
#include "tests/support/read_data.h"

namespace tandem {
namespace {

constexpr char kGpt[] = "model { gpt { context: 2 } }";
const std::string kLines = R"({"text": "Tide {high}.", "page": 4})"
                           "\n"
                           R"({"meta": {"text": "no"}, "text": "a \"b\"\r\nna\u00efve\n"})"
                           "\n"
                           R"({"text": ""})"
                           "\n";
constexpr char kDocuments[] = "Tide {high}.\na \"b\"\nnaïve\n";

absl::StatusOr<uint64_t> GptDigest(const std::string& name, const std::string& data = "") {
  ASSIGN_OR_RETURN(
      const Source source,
      ReadSource(Parse<Job>("data { train: '" + name + "' " + data + " } " + kGpt), {TestDir()}));
  return source.digest;
}

absl::StatusOr<uint64_t> Read(const std::string& name, const std::string& contents,
                              const std::string& data = "") {
  WriteTestFile(name, contents);
  return GptDigest(name, data);
}

TEST(JsonLines, TheTextOfEachLineIsADocument) {
  for (const char* tokens : {"tokens: CHARACTERS", "tokens: BYTES"}) {
    EXPECT_EQ(Read("a.jsonl", kLines, tokens).value(), Read("a.txt", kDocuments, tokens).value());
  }
  EXPECT_EQ(Read("no-extension", kLines).value(), Read("a.txt", kDocuments).value());
  EXPECT_EQ(DigestOf(kLines).value(), DigestOf(kDocuments, "format: TEXT").value());
}

TEST(JsonLines, HowItWasSavedChangesNothing) {
  const uint64_t clean = Read("clean", kLines).value();
  for (const std::string& twin :
       {"\xEF\xBB\xBF" + kLines, absl::StrReplaceAll(kLines, {{"\n", "\r\n"}}),
        "\n" + absl::StrReplaceAll(kLines, {{"\n", "\n \n\n"}}),
        kLines.substr(0, kLines.size() - 1)}) {
    EXPECT_EQ(Read("twin", twin).value(), clean) << twin;
  }
  ASSERT_OK(RunCommand({"gzip", "clean"}, 60, TestDir()));
  EXPECT_EQ(GptDigest("clean.gz").value(), clean);
}

TEST(JsonLines, OtherJsonIsRefusedUnderAnyName) {
  for (const std::string name : {"a.json", "a.txt"}) {
    EXPECT_ERROR(Read(name, R"([{"text": "a"}, {"text": "b"}])"), ":1: this is a JSON array");
    EXPECT_ERROR(Read(name, "[\n {\n  \"text\": \"a\"\n }\n]\n"), "jq -c '.[]'");
    EXPECT_ERROR(Read(name, "{\n \"text\": \"a\"\n}\n{\n \"text\": \"b\"\n}\n"), "pretty-printed");
    EXPECT_ERROR(Read(name, R"({"body": "a", "id": 1})"), R"(has no "text", only "body", "id")");
    EXPECT_ERROR(Read(name, R"({"prompt": "a", "completion": "b"})"), "need model.llama");
    EXPECT_ERROR(Read(name, R"({"messages": []})"), "need model.llama");
    EXPECT_ERROR(Read(name, kLines + R"({"text": null})"), ":4: \"text\" is a JSON null");
    EXPECT_ERROR(Read(name, kLines + R"({"text": "cut)"), ":4: the JSON object does not end");
    EXPECT_ERROR(Read(name, "My notes\n" + kLines), ":1: \"My notes\" is not one valid JSON");
  }
  std::string long_array = "[\n";
  for (int i = 0; i < 9000; ++i) long_array += "  \"one of many strings\",\n";
  EXPECT_ERROR(Read("a.txt", long_array + "\"last\"]"), "this is a JSON array");
}

TEST(JsonLines, JsonIsNeverATable) {
  for (const char* name : {"rows.jsonl", "rows.csv"}) {
    EXPECT_ERROR(RowsOfFile(name, "{\"x\":1,\"y\":0}\n{\"x\":2,\"y\":1}\n", "label: '2'"),
                 "is JSON, which only language models read");
  }
}

TEST(JsonLines, AGlobDoesNotHideJsonBehindText) {
  WriteTestFile("part-1", "plain words\n");
  WriteTestFile("part-2", kLines);
  EXPECT_ERROR(GptDigest("part-*"), "part-2 is JSON_LINES and");
}

TEST(JsonLines, TextThatStartsWithABracketIsTextAndTheFormatCanBeStated) {
  for (const char* text : {"[Enter two sailors]\nAhoy.\n", "[1] A footnote.\n", "{Aside} Oh.\n"})
    EXPECT_EQ(Read("a", text).value(), Read("a", text, "format: TEXT").value()) << text;
  WriteTestFile("a.jsonl", kLines);
  EXPECT_THAT(Load("train: 'a.jsonl' format: TEXT", kGpt).value().schema.alphabet(),
              testing::Contains(':'));
}

}  // namespace
}  // namespace tandem
