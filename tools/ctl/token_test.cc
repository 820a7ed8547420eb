#include "tools/ctl/token.h"

#include "tests/support/expect.h"

namespace tandem {
namespace {

Token Example() {
  return Parse<Token>(
      "coordinator: '[2001:db8::1]:7000,box.example:7000' role: 'worker' secret: "
      "'0123456789abcde\\377' authority_hash: '0123456789abcdefghij'");
}

TEST(TokenTest, SurvivesWrappingAndIsOneWordInAShell) {
  std::string text = TokenText(Example());
  EXPECT_THAT(text, testing::MatchesRegex("tandem-[A-Za-z0-9_-]+"));
  text.insert(40, "\r\n  ");
  EXPECT_EQ(ParseToken(" " + text + "\n").value().SerializeAsString(),
            Example().SerializeAsString());
}

TEST(TokenTest, SurvivesTheSlipsOfPasting) {
  const std::string text = TokenText(Example());
  for (const std::string& pasted : {"\"" + text + "\".", "“" + text + "”",
                                    "`tandem join " + text + "`", text + text, text + " " + text})
    EXPECT_EQ(ParseToken(pasted).value().secret(), Example().secret()) << pasted;
}

TEST(TokenTest, EveryChangedCharacterAndEveryCutIsFound) {
  const std::string text = TokenText(Example());
  for (size_t i = text.find('-') + 1; i < text.size(); ++i) {
    EXPECT_ERROR(ParseToken(text.substr(0, i)), "altered or cut short") << i;
    for (const char other : std::string("AB9_-=*")) {
      std::string altered = text;
      if (std::exchange(altered[i], other) == other) continue;
      EXPECT_ERROR(ParseToken(altered), "altered or cut short") << altered;
    }
  }
  EXPECT_ERROR(ParseToken("TOKEN"), "is no token");
}

TEST(TokenTest, ARoleCannotNameAnotherFolder) {
  Token token = Example();
  token.set_role("../worker");
  EXPECT_ERROR(ParseToken(TokenText(token)), "altered");
}

}  // namespace
}  // namespace tandem
