// The expected texts are what transformers gives, with jinja2 3.1.
#include "worker/chat/chat_template.h"

#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tests/support/expect.h"
#include "worker/chat/jinja_limits.h"

namespace tandem {
namespace {

using nlohmann::ordered_json;

ordered_json Conversation() {
  return ordered_json::parse(
      R"([{"role": "user", "content": " Hi "}, {"role": "assistant", "content": "Yo"}])");
}

absl::StatusOr<std::unique_ptr<const ChatTemplate>> Compile(std::string_view source) {
  return ChatTemplate::Parse(source, ordered_json::parse(R"({
      "bos_token": "<s>",
      "data": {"b": [1, 2.0, null, true], "a": "é\n\"'", "e": {}},
      "floats": [0.1, -0.0, 1e15, 1e16, 0.0001, 0.00001]})"));
}

absl::StatusOr<std::string> Render(std::string_view source,
                                   const ordered_json& messages = Conversation(),
                                   const ordered_json& tools = nullptr,
                                   bool add_generation_prompt = false) {
  ASSIGN_OR_RETURN(const auto chat, Compile(source));
  return chat->Render(messages, tools, add_generation_prompt);
}

// The rendered text, or else the error.
std::string TextOf(std::string_view source) {
  const absl::StatusOr<std::string> text = Render(source);
  return text.ok() ? *text : text.status().ToString();
}

std::string Repeat(std::string_view text, int times) {
  std::string repeated;
  for (int i = 0; i < times; ++i) repeated += text;
  return repeated;
}

constexpr std::string_view kChat =
    "{{ bos_token }}{% for tool in tools or [] %}{{ tool | tojson }};{% endfor %}"
    "{% for m in messages %}<{{ m.role }}>{{ m.content | trim }}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}";

TEST(ChatTemplateTest, RendersAConversation) {
  EXPECT_EQ(TextOf(kChat), "<s><user>Hi<assistant>Yo");
  const ordered_json tools = ordered_json::parse(R"([{"name": "f"}])");
  EXPECT_EQ(Render(kChat, Conversation(), tools, true).value_or(""),
            R"(<s>{"name": "f"};<user>Hi<assistant>Yo<assistant>)");
}

TEST(ChatTemplateTest, DropsNullMembersAndAliasesReasoning) {
  const ordered_json messages =
      ordered_json::parse(R"([{"role": "a", "content": null, "reasoning": "r"}])");
  EXPECT_EQ(Render("{{ messages[0] }}", messages).value_or(""),
            "{'thinking': 'r', 'role': 'a', 'reasoning': 'r', 'reasoning_content': 'r'}");
}

TEST(ChatTemplateTest, ControlsWhiteSpace) {
  EXPECT_EQ(TextOf("a\n  {% if true %}\n  b\n  {% endif %}\nc\n"), "a\n  b\nc");
  EXPECT_EQ(TextOf("a \n {%- if true -%} \n b {{- 1 -}} \n c{% endif %}"), "ab1c");
  EXPECT_EQ(TextOf("  {%+ if true +%}\na{% endif %}"), "  \na");
  EXPECT_EQ(TextOf("  {# note #}\n  {{ 1 }}\n{ x }\r\n\n"), "  1\n{ x }\n");
  EXPECT_EQ(TextOf("{{ 1 }}  {% if true %}a{% endif %}"), "1  a");
}

TEST(ChatTemplateTest, ReadsLiterals) {
  EXPECT_EQ(TextOf(R"({{ 'a\n\x41\101\u00e9\q' "'}}" }})"), "a\nAAé\\q'}}");
  EXPECT_EQ(TextOf("{{ {'a': {'b': (1,)}} }} {{ [none, True, (), (1)] }}"),
            "{'a': {'b': (1,)}} [None, True, (), 1]");
}

TEST(ChatTemplateTest, FollowsJinjasPrecedence) {
  EXPECT_EQ(TextOf("{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 1 ~ 2 * 3 }}"), "7 -4 2 16");
  EXPECT_EQ(TextOf("{{ 'a' + ' b ' | trim + 'c' }} {{ not 1 == 2 }} {{ not x is defined }}"),
            "abc True True");
  EXPECT_EQ(TextOf("{{ '' or 'b' }} {{ 1 and [] }} {{ 1 if 0 else 2 if 1 else 3 }}|{{ 1 if 0 }}|"),
            "b [] 2||");
  EXPECT_EQ(
      TextOf(
          "{{ 1 == true }} {{ 'a' < 'b' }} {{ 2 >= 3 }} {{ 'a' in data }} {{ 3 not in data.b }}"),
      "True True False True True");
}

TEST(ChatTemplateTest, TreatsMissingValuesAsUndefined) {
  EXPECT_EQ(TextOf("{{ x }}{{ data.x }}{{ data.b[9] }}|{{ x | length }} {{ x == y }} {{ 1 in x }}"),
            "|0 True False");
  EXPECT_EQ(TextOf("{{ x | default('d') }} {{ '' | default('d', true) }} {{ data.get('x') }}"),
            "d d None");
  EXPECT_EQ(TextOf("{{ tools }} {{ documents }} {{ raise_exception is defined }}"),
            "None None True");
}

TEST(ChatTemplateTest, SlicesAndStripsCodePoints) {
  EXPECT_EQ(TextOf("{{ 'añb'[1] }} {{ 'añb'[::-1] }} {{ 'añb' | length }} {{ data.b[-3:9:2] }}"),
            "ñ bña 3 [2.0, True]");
  EXPECT_EQ(TextOf(R"({{ '\u3000\xa0a\u200b\x1f' | trim | length }} {{ 'éaè'.strip('é') }})"),
            "2 aè");
  EXPECT_EQ(TextOf("{{ ' a '.lstrip() }}|{{ ' a '.rstrip() }}|{{ 'aXa'.replace('a', 'bb') }}"),
            "a | a|bbXbb");
  EXPECT_EQ(TextOf("{{ ' a  b c '.split(none, 1) }} {{ 'a,,b'.split(',') }}"),
            "['a', 'b c '] ['a', '', 'b']");
  EXPECT_EQ(TextOf("{{ 'ab'.startswith(('x', 'a')) }} {{ 'ab'.endswith('a') }}"), "True False");
}

TEST(ChatTemplateTest, PrintsAsPythonDoes) {
  EXPECT_EQ(TextOf("{{ data }}"), R"({'b': [1, 2.0, None, True], 'a': 'é\n"\'', 'e': {}})");
  EXPECT_EQ(TextOf("{{ floats }}"), "[0.1, -0.0, 1000000000000000.0, 1e+16, 0.0001, 1e-05]");
  EXPECT_EQ(TextOf(R"({{ ["it's", '\x7f\u200b'] | string }})"), R"(["it's", '\x7f\u200b'])");
  EXPECT_EQ(TextOf("{{ data | tojson }}"),
            R"({"b": [1, 2.0, null, true], "a": "é\n\"'", "e": {}})");
  EXPECT_EQ(
      TextOf("{{ data | tojson(indent=1) }}"),
      "{\n \"b\": [\n  1,\n  2.0,\n  null,\n  true\n ],\n \"a\": \"é\\n\\\"'\",\n \"e\": {}\n}");
  EXPECT_EQ(TextOf("{{ data | tojson(separators=(',', ':'), sort_keys=true) }}"),
            R"({"a":"é\n\"'","b":[1,2.0,null,true],"e":{}})");
  EXPECT_EQ(TextOf(R"({{ '<\x01\U0001f600' | tojson(ensure_ascii=true) }})"),
            R"("<\u0001\ud83d\ude00")");
}

TEST(ChatTemplateTest, FiltersSequences) {
  EXPECT_EQ(TextOf("{{ ['a', 'b', 'c'] | reject('equalto', 'b') | join(', ') }}"), "a, c");
  EXPECT_EQ(TextOf("{{ data.b | select | list }} {{ data.b | select('number') | list }}"),
            "[1, 2.0, True] [1, 2.0, True]");
  EXPECT_EQ(TextOf("{% for k, v in data.items() %}{{ k }}{{ v is mapping }}{% endfor %}"),
            "bFalseaFalseeTrue");
  EXPECT_EQ(TextOf("{{ {'a': 1} | items | list }} {{ range(5, 0, -2) | list }}"),
            "[('a', 1)] [5, 3, 1]");
  EXPECT_EQ(TextOf("{{ 'y' if [] | select else 'n' }} {{ 'a' is iterable }} {{ 1 is sequence }}"),
            "y True False");
}

TEST(ChatTemplateTest, RunsLoops) {
  EXPECT_EQ(TextOf("{% for c in 'ab' %}{{ [loop.index, loop.revindex, loop.first, loop.last] }}{% "
                   "endfor %}"),
            "[1, 2, True, False][2, 1, False, True]");
  EXPECT_EQ(TextOf("{% for c in 'abc' %}{{ loop.previtem }}-{{ loop.nextitem }} {% endfor %}"),
            "-b a-c b- ");
  EXPECT_EQ(TextOf("{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break "
                   "%}{% endif %}{{ i }}{% endfor %}"),
            "02");
}

TEST(ChatTemplateTest, ScopesVariables) {
  EXPECT_EQ(TextOf("{% set x = 1 %}{% for i in 'ab' %}{{ x }}{% set x = 2 %}{{ x }}{% endfor %}{{ "
                   "x }}{{ i }}"),
            "12121");
  EXPECT_EQ(TextOf("{% set ns = namespace(n=0) %}{% for i in 'ab' %}{% set ns.n = ns.n + 1 %}{% "
                   "endfor %}{{ ns.n }}"),
            "2");
  EXPECT_EQ(TextOf("{% if true %}{% set x = 1 %}{% endif %}{% generation %}{{ x }}{% set x = 2 "
                   "%}{% endgeneration %}{{ x }}"),
            "11");
  EXPECT_EQ(TextOf("{% for i in 'a' %}[{{ bos_token }}]{% endfor %}{% set bos_token = 'b' %}"),
            "[]");
}

TEST(ChatTemplateTest, HasNoClock) {
  EXPECT_EQ(TextOf("{{ strftime_now('%Y') if strftime_now is defined else 'fixed' }}"), "fixed");
  EXPECT_ERROR(Render("{{ strftime_now('%Y') }}"), "strftime_now: this function is undefined");
}

TEST(ChatTemplateTest, RefusesWhatIsNotSupportedWhenParsing) {
  EXPECT_ERROR(Compile("\n{% macro f() %}{% endmacro %}"), "line 2: the tag 'macro' is not");
  EXPECT_ERROR(Compile("{{ 1 -}}\n\n{{ x | upper }}"), "line 3: the filter 'upper' is not");
  EXPECT_ERROR(Compile("{{ x is odd }}"), "the test 'odd' is not");
  EXPECT_ERROR(Compile("{{ x | select('odd') }}"), "the test 'odd' is not");
  EXPECT_ERROR(Compile("{{ x.title() }}"), "the method 'title' is not");
  EXPECT_ERROR(Compile("{% if false %}{{ f() }}{% endif %}"), "the function 'f' is not");
  EXPECT_ERROR(Compile("{{ x | join(attribute='a') }}"), "the argument 'attribute'");
  EXPECT_ERROR(Compile("{{ 1 / 2 }}"), "the operator '/' is not");
  EXPECT_ERROR(Compile("{{ 1.5 }}"), "numbers other than");
  EXPECT_ERROR(Compile("{{ 1 < 2 < 3 }}"), "chained comparisons");
  EXPECT_ERROR(Compile("{% for x in y if x %}{% endfor %}"), "'if' in the tag 'for'");
  EXPECT_ERROR(Compile("{% set x %}a{% endset %}"), "the tag 'set' is supported only");
}

TEST(ChatTemplateTest, RefusesBadSyntax) {
  EXPECT_ERROR(Compile("{% if x %}"), "expected {% endif %} before the end");
  EXPECT_ERROR(Compile("{% break %}"), "not supported in this place");
  EXPECT_ERROR(Compile("{{ 'a }}"), "no closing quote");
  EXPECT_ERROR(Compile("{# a"), "no closing #}");
  EXPECT_ERROR(Compile(R"({{ '\ud800' }})"), "does not give a Unicode character");
  EXPECT_ERROR(Compile("\xff"), "not valid UTF-8");
  for (size_t size = 0; size < kChat.size(); ++size) {
    const absl::Status status = Render(kChat.substr(0, size)).status();
    EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
  }
}

TEST(ChatTemplateTest, ReportsErrorsWhenRendering) {
  EXPECT_ERROR(Render("\n{{ raise_exception('No ' + 'way') }}"), "line 2: raise_exception: No way");
  EXPECT_ERROR(Render("{{ x.y }}"), "cannot read 'y' of the undefined value 'x'");
  EXPECT_ERROR(Render("{{ 'a' + none }}"), "between a string and none");
  EXPECT_ERROR(Render("{{ 1 % 0 }}"), "division by zero");
  EXPECT_ERROR(Render("{{ 9223372036854775807 + 1 }}"), "beyond 64 bits");
  EXPECT_ERROR(Render("{{ data.items }}"), "the Python attribute 'items'");
  EXPECT_ERROR(Render("{% for a, b in [[1]] %}{% endfor %}"), "cannot unpack 1 values");
  EXPECT_ERROR(Render("{% set g = [1] | select %}{{ g | list }}{{ g | list }}"), "twice");
  EXPECT_ERROR(Render("{% set ns = namespace() %}{% set ns.x = ns %}"), "storing a namespace");
}

TEST(ChatTemplateTest, RefusesBadInput) {
  EXPECT_ERROR(ChatTemplate::Parse("", 1), "variables: expected an object");
  EXPECT_ERROR(Render("", ordered_json::array()), "messages: expected an array");
  EXPECT_ERROR(Render("", Conversation(), "f"), "tools: expected an array");
  ordered_json messages = Conversation();
  messages[0]["content"] = "\xe2\x82";
  EXPECT_ERROR(Render("", messages), "messages: a string is not valid UTF-8");
  messages[0]["content"] = ordered_json::parse(Repeat("[", 10000) + Repeat("]", 10000));
  EXPECT_ERROR(Render("", messages), "messages: nesting is over the limit");
}

TEST(ChatTemplateTest, LimitsTheSource) {
  EXPECT_ERROR(Compile(std::string(jinja::kMaxSourceBytes + 1, 'a')), "the source is over");
  EXPECT_ERROR(Compile("{{ " + Repeat("a", 200) + " }}"), "a name is over");
  for (const std::string_view opener : {"(", "[", "not ", "x[", "x | join(", "1 if 1 else "}) {
    EXPECT_ERROR(Compile("{{ " + Repeat(opener, 10000) + " }}"), "nesting is over");
  }
  EXPECT_ERROR(Compile(Repeat("{% if x %}", 10000)), "nesting is over");
  for (const std::string_view link : {" + x", ".x", " | trim", " is equalto x"}) {
    EXPECT_ERROR(Compile("{{ x" + Repeat(link, 10000) + " }}"), "a chain of operations is over");
  }
}

TEST(ChatTemplateTest, LimitsRendering) {
  const auto in_loop = [](std::string_view body) {
    return Render(
        absl::StrCat("{% set ns = namespace(x='a') %}{% set many = range(100000) | list %}",
                     "{% for i in many %}", body, "{% endfor %}"));
  };
  EXPECT_ERROR(in_loop("{% for j in many %}{% endfor %}"), "steps");
  EXPECT_ERROR(in_loop("{% set x = many[1:] %}"), "MiB of work");
  EXPECT_ERROR(in_loop(Repeat("a", 1000)), "the output is over");
  EXPECT_ERROR(in_loop("{% set ns.x = ns.x + ns.x %}"), "the output is over");
  EXPECT_ERROR(in_loop("{% set ns.x = [ns.x, ns.x] %}"), "the output is over");
  EXPECT_ERROR(in_loop("{% set ns.x = [ns.x] %}"), "nesting is over");
  EXPECT_ERROR(Render("{{ [[[[1]]]] | tojson(indent=9999999999) }}"), "the output is over");
  EXPECT_ERROR(Render("{{ range(100001) }}"), "the range is over");
}

TEST(ChatTemplateTest, RendersOnSeveralThreads) {
  const auto chat = Compile(
      "{% set ns = namespace(n=0) %}"
      "{% for x in data.b | select %}{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }}");
  ASSERT_OK(chat);
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int j = 0; j < 100; ++j)
        EXPECT_EQ((*chat)->Render(Conversation(), nullptr, false).value_or(""), "3");
    });
  }
}

}  // namespace
}  // namespace tandem
