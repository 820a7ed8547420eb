#include "worker/tokenizer/tokenizer.h"

#include <thread>

#include "absl/strings/str_replace.h"
#include "nlohmann/json.hpp"
#include "tests/support/expect.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr std::string_view kByteLevel = R"({
  "added_tokens": [{"id": 12, "content": "<s>", "special": true}, {"id": 13, "content": "<s>b"}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "decoder": {"type": "ByteLevel"},
  "model": {
    "vocab": {"a": 0, "b": 1, "c": 2, "Ġ": 3, "Ã": 4, "©": 5,
              "bc": 6, "ab": 7, "aa": 8, "Ġa": 9, "ĠĠ": 10, "abc": 11},
    "merges": ["b c", "a b", "a a", "Ġ a", "Ġ Ġ"]}})";

constexpr std::string_view kSentencePiece = R"({
  "added_tokens": [{"id": 1, "content": "<s>", "special": true}],
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"<s>": {"ids": [1]}}},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
    "vocab": {"<unk>": 0, "<s>": 1, "<0xC3>": 2, "<0xA9>": 3, "▁": 4, "a": 5, "▁a": 6},
    "merges": [["▁", "a"]]}})";

// Parses `base` with the fields of `changes` merged in.
absl::StatusOr<std::unique_ptr<const Tokenizer>> Changed(std::string_view base,
                                                         std::string_view changes = "{}") {
  nlohmann::json json = nlohmann::json::parse(base);
  json.merge_patch(nlohmann::json::parse(changes));
  return Tokenizer::Parse(json.dump());
}

std::vector<int32_t> Ids(std::string_view base, std::string_view changes, std::string_view text) {
  return Changed(base, changes).value()->Encode(text, /*add_special_tokens=*/false).value();
}

// The change that splits at `pattern` before ByteLevel.
std::string SplitAt(const std::string& pattern) {
  return absl::StrReplaceAll(
      R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
        {"type": "Split", "pattern": {"Regex": PATTERN}, "behavior": "Isolated"},
        {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}})",
      {{"PATTERN", nlohmann::json(pattern).dump()}});
}

TEST(TokenizerTest, MergesByRankAndThenFromTheLeft) {
  EXPECT_THAT(Ids(kByteLevel, "{}", "abc"), ElementsAre(0, 6));
  EXPECT_THAT(Ids(kByteLevel, "{}", "aaa"), ElementsAre(8, 0));
  EXPECT_THAT(Ids(kByteLevel, "{}", "a   aé"), ElementsAre(0, 10, 9, 4, 5));
  EXPECT_THAT(Ids(kByteLevel, "{}", ""), IsEmpty());
}

TEST(TokenizerTest, IgnoreMergesTakesAWholeWordFromTheVocabulary) {
  EXPECT_THAT(Ids(kByteLevel, R"({"model": {"ignore_merges": true}})", "abc abc"),
              ElementsAre(11, 9, 6));
}

TEST(TokenizerTest, UnknownCharactersFallBackToBytesOrFuseOrAreDropped) {
  EXPECT_THAT(Ids(kSentencePiece, "{}", "a éxy"), ElementsAre(6, 4, 2, 3, 0));
  EXPECT_THAT(Ids(kSentencePiece, R"({"model": {"fuse_unk": false}})", "xy"), ElementsAre(4, 0, 0));
  EXPECT_THAT(Ids(kByteLevel, "{}", "axb"), ElementsAre(7));
  EXPECT_ERROR(Changed(kByteLevel, R"({"model": {"unk_token": "?"}})").value()->Encode("x", false),
               R"(lacks both "x" and its unk_token "?")");
}

TEST(TokenizerTest, TheTemplateIsAppliedOnRequest) {
  const auto tokenizer = Changed(kSentencePiece).value();
  EXPECT_THAT(tokenizer->Encode("a", true).value(), ElementsAre(1, 6));
  EXPECT_THAT(tokenizer->Encode("a", false).value(), ElementsAre(6));
  EXPECT_THAT(tokenizer->Encode("", true).value(), ElementsAre(1));
}

TEST(TokenizerTest, AddedTokensMatchLongestAndMayTakeSpace) {
  EXPECT_THAT(Ids(kByteLevel, R"({"added_tokens": [{"id": 12, "content": "<s>"},
                                                   {"id": 13, "content": "<s>b"}]})",
                  "<s>b<s> a"),
              ElementsAre(13, 12, 9));
  // The special token is not normalized, and so is cut out first.
  EXPECT_THAT(Ids(kByteLevel, "{}", "<s>b"), ElementsAre(12, 1));
  EXPECT_THAT(
      Ids(kByteLevel,
          R"({"added_tokens": [{"id": 12, "content": "<s>", "lstrip": true, "rstrip": true}]})",
          "a \u3000<s>\n a"),
      ElementsAre(0, 12, 0));
}

TEST(TokenizerTest, MetaspacePrependsByItsScheme) {
  const auto ids = [](std::string_view scheme) {
    return Ids(kSentencePiece,
               absl::StrCat(R"({"normalizer": null, "pre_tokenizer": {"type": "Metaspace",
                                "replacement": "▁", "prepend_scheme": ")",
                            scheme, R"("}})"),
               "a<s>a");
  };
  EXPECT_THAT(ids("always"), ElementsAre(6, 1, 6));
  EXPECT_THAT(ids("first"), ElementsAre(6, 1, 5));
  EXPECT_THAT(ids("never"), ElementsAre(5, 1, 5));
}

TEST(TokenizerTest, NormalizesToComposedForms) {
  EXPECT_THAT(Ids(kByteLevel, R"({"normalizer": {"type": "NFC"}})", "e\u0301"), ElementsAre(4, 5));
  EXPECT_THAT(Ids(kByteLevel, R"({"normalizer": {"type": "NFKC"}})", "\uFF41b"), ElementsAre(7));
}

TEST(TokenizerTest, SpellsOneTokenAtATime) {
  const auto bytes = Changed(kByteLevel).value();
  EXPECT_EQ(bytes->Spell(9), " a");
  EXPECT_EQ(bytes->Spell(4), "\xC3");
  EXPECT_EQ(bytes->Spell(12), "<s>");
  EXPECT_EQ(bytes->Spell(-1), "");
  EXPECT_EQ(bytes->Spell(14), "");
  EXPECT_FALSE(bytes->strips_first_space());
  const auto pieces = Changed(kSentencePiece).value();
  EXPECT_EQ(pieces->Spell(6), " a");
  EXPECT_EQ(pieces->Spell(2) + pieces->Spell(3), "é");
  EXPECT_TRUE(pieces->strips_first_space());
}

TEST(TokenizerTest, LooksUpTokens) {
  const auto tokenizer = Changed(kByteLevel).value();
  EXPECT_EQ(tokenizer->size(), 14);
  EXPECT_EQ(tokenizer->IdOf("Ġa"), 9);
  EXPECT_EQ(tokenizer->IdOf("<s>"), 12);
  EXPECT_EQ(tokenizer->IdOf(" a"), std::nullopt);
  EXPECT_TRUE(tokenizer->IsSpecial(12));
  EXPECT_FALSE(tokenizer->IsSpecial(13));
  EXPECT_FALSE(tokenizer->IsSpecial(-1));
  EXPECT_EQ(Changed(kSentencePiece, R"({"model": {"vocab": {"z": 16777215}}})").value()->size(),
            1 << 24);
}

TEST(TokenizerTest, RefusesInvalidUtf8) {
  const auto tokenizer = Changed(kByteLevel).value();
  for (const char* bad : {"\xFF", "\x80", "\xC3", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_ERROR(tokenizer->Encode(absl::StrCat("é", bad), false), "not valid UTF-8 at byte 2");
  }
}

// Quadratic time would take hours on these.
TEST(TokenizerTest, EncodesHugeWords) {
  constexpr size_t kSize = 1 << 20;
  const std::string spaces(kSize, ' ');
  EXPECT_EQ(Ids(kByteLevel, "{}", std::string(kSize, 'a')).size(), kSize / 2);
  EXPECT_EQ(Ids(kByteLevel, SplitAt(R"(\s*[\r\n]+|\s+(?!\S)|\s+)"), spaces).size(), kSize / 2);
  EXPECT_EQ(
      Ids(kByteLevel, R"({"added_tokens": [{"id": 12, "content": " ", "rstrip": true}]})", spaces)
          .size(),
      kSize);
  std::string marks;
  while (marks.size() < kSize) marks += "\u0301\u0323";
  EXPECT_THAT(Ids(kByteLevel, R"({"normalizer": {"type": "NFC"}})", marks), IsEmpty());
}

TEST(TokenizerTest, RunawayBacktrackingIsAnError) {
  const auto tokenizer = Changed(kByteLevel, SplitAt("(?:a|aa)+[bc]")).value();
  EXPECT_ERROR(tokenizer->Encode(std::string(100, 'a'), false), "backtracks too much");
}

TEST(TokenizerTest, ThreadsShareATokenizerWhileItsCacheFillsUp) {
  const auto tokenizer = Changed(kByteLevel).value();
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 2; ++thread) {
    threads.emplace_back([&] {
      // The digits are not in the vocabulary, and make each word new to the cache.
      for (int i = 0; i < 120'000; ++i) {
        ASSERT_EQ(tokenizer->Encode(absl::StrCat("ab", i), false).value(), std::vector{7});
      }
    });
  }
}

TEST(TokenizerTest, RefusesWhatIsNotSupportedByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model": {"type": "Unigram"}, "normalizer": {"type": "Precompiled"}})", "Unigram"},
      {R"({"model": {"max_input_chars_per_word": 100}})", "WordPiece"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
      {R"({"normalizer": {"type": "Lowercase"}})", R"(normalizer: "Lowercase" is not supported)"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "a"}}})", "Regex"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "Whitespace"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Removed"}})", "Removed"},
      {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
           {"type": "ByteLevel", "add_prefix_space": false}, {"type": "Digits"}]}})",
       R"(pretokenizers[1]: "Digits" after ByteLevel)"},
      {R"({"normalizer": {"type": "NFC"},
           "pre_tokenizer": {"type": "Metaspace", "replacement": "_", "add_prefix_space": true,
                             "prepend_scheme": "first"}})",
       "after a normalizer"},
      {R"({"post_processor": {"type": "RobertaProcessing"}})", "RobertaProcessing"},
      {R"({"decoder": {"type": "CTC"}})", "CTC"},
      {R"({"decoder": {"type": "Strip", "content": " ", "start": 1, "stop": 0}})", "this place"},
      {R"({"added_tokens": [{"id": 12, "content": "x", "single_word": true}]})", "single_word"},
  };
  for (const auto& [changes, error] : cases) EXPECT_ERROR(Changed(kByteLevel, changes), error);
}

TEST(TokenizerTest, RefusesPatternsThatPcre2WouldReadDifferently) {
  for (const char* pattern : {R"(\w)", R"(\h)", R"(\p{Han})", "^a", "a$", "[a[b]]", "[a&&b]",
                              "a{1,3}+", "a{,3}", "(?m:.)", "(*UTF)a", "(?i:ss)", "a*", "\\"}) {
    EXPECT_ERROR(Changed(kByteLevel, SplitAt(pattern)), "not supported") << pattern;
  }
  EXPECT_ERROR(Changed(kByteLevel, SplitAt("(a")), "malformed");
}

TEST(TokenizerTest, RefusesMalformedFiles) {
  EXPECT_ERROR(Tokenizer::Parse(""), "not valid JSON");
  EXPECT_ERROR(Tokenizer::Parse(kByteLevel.substr(0, 100)), "not valid JSON");
  EXPECT_ERROR(Tokenizer::Parse("[1e999]"), "too large");
  EXPECT_ERROR(Tokenizer::Parse(std::string(1 << 20, '[')), "32 levels");
  EXPECT_ERROR(Tokenizer::Parse("[]"), "model: must be an object");
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model": {"vocab": {"z": 16777216}}})", "model.vocab.z: must be a whole number"},
      {R"({"model": {"vocab": {"z": -1}}})", "must be a whole number"},
      {R"({"model": {"vocab": {"z": 0}}})", "two tokens have the id 0"},
      {R"({"model": {"merges": ["a b c"]}})", "merge 0 must be like"},
      {R"({"model": {"merges": ["c a"]}})", R"(needs "ca")"},
      {R"({"added_tokens": [{"id": 20, "content": "x"}]})", "has the id 20, but gets 12"},
      {R"({"added_tokens": [{"id": 12, "content": ""}]})", "from 1 to 1024 bytes"},
  };
  for (const auto& [changes, error] : cases) EXPECT_ERROR(Changed(kByteLevel, changes), error);
}

TEST(TokenizerTest, AnyValueOfTheWrongTypeGivesAStatus) {
  const nlohmann::json wrong =
      nlohmann::json::parse(R"([null, true, -1, 0.5, "", "x", [], [1], {}])");
  for (const std::string_view base : {kByteLevel, kSentencePiece}) {
    const nlohmann::json original = nlohmann::json::parse(base);
    const nlohmann::json leaves = original.flatten();
    for (const auto& leaf : leaves.items()) {
      for (nlohmann::json::json_pointer at(leaf.key()); !at.empty(); at.pop_back()) {
        for (const nlohmann::json& value : wrong) {
          nlohmann::json damaged = original;
          damaged[at] = value;
          const auto tokenizer = Tokenizer::Parse(damaged.dump());
          const absl::Status status =
              tokenizer.ok() ? (*tokenizer)->Encode("a é<s>x", true).status() : tokenizer.status();
          EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << damaged;
        }
      }
    }
  }
}

}  // namespace
}  // namespace tandem
