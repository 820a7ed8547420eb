#include "worker/data/model_file_checks.h"

#include <map>

#include "absl/strings/str_join.h"
#include "tests/support/read_data.h"
#include "tests/support/toy_data.h"
#include "worker/models/weights.h"

namespace tandem {
namespace {

// Writes model/model.safetensors with no card. Each tensor is 1 x 2, and filled with its value.
SafetensorsFile WriteForeign(const std::map<std::string, float>& tensors = {{"wte.weight", 1}}) {
  std::vector<std::string> entries;
  std::string values;
  for (const auto& [name, value] : tensors) {
    entries.push_back(absl::StrCat("\"", name, R"(":{"dtype":"F32","shape":[1,2],"data_offsets":[)",
                                   values.size(), ",", values.size() + 8, "]}"));
    for (int i = 0; i < 2; ++i) values.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  const std::string header = "{" + absl::StrJoin(entries, ",") + "}";
  const uint64_t size = header.size();
  return SafetensorsFile::Open(
             WriteTestFile("model/model.safetensors",
                           std::string(reinterpret_cast<const char*>(&size), 8) + header + values))
      .value();
}

void WriteConfig(const std::string& settings) {
  WriteTestFile("model/config.json", "{" + settings + "}");
}

absl::Status Start(const std::string& job, const Roots& roots = {}) {
  WriteForeign();
  return ReadSource(Parse<Job>("init: 'model/model.safetensors' " + job),
                    {.root = TestDir(), .roots = roots})
      .status();
}

absl::Status StartGpt(const std::string& gpt, const Roots& roots = {}) {
  WriteTestFile("ids.bin", std::string("\x20\0\x21\0", 4));
  return Start("data { train: 'ids.bin' token_bits: 16 } model { gpt { " + gpt + " } }", roots);
}

TEST(ForeignGpt, WithNoConfigItsHeadsMustBeStated) {
  EXPECT_ERROR(StartGpt(""), "add --set model.gpt.heads=N");
  EXPECT_OK(StartGpt("heads: 12"));
  WriteConfig(R"("learning_rate": 0.1)");
  EXPECT_ERROR(StartGpt(""), "add --set model.gpt.heads=N");
}

TEST(ForeignGpt, ItsHeadsMustBeThoseOfItsConfig) {
  WriteConfig(R"("model_type": "gpt2", "n_embd": 768, "n_head": 6)");
  EXPECT_ERROR(StartGpt(""), "config.json has n_head 6, and model.gpt.heads is 12");
  EXPECT_ERROR(StartGpt("heads: 4"), "has n_head 6, and model.gpt.heads is 4");
  EXPECT_ERROR(StartGpt("heads: 6 width: 96"), "has n_embd 768, and model.gpt.width is 96");
  EXPECT_OK(StartGpt("heads: 6"));
  WriteConfig(R"("num_attention_heads": 12, "activation_function": "gelu_pytorch_tanh",
                 "layer_norm_epsilon": 1e-05, "scale_attn_weights": true, "n_inner": null)");
  EXPECT_OK(StartGpt(""));
}

TEST(ForeignGpt, ASettingThatTandemLacksIsNamed) {
  for (const auto& [key, value] : {std::pair{"model_type", R"("gpt_bigcode")"},
                                   {"auto_map", "{}"},
                                   {"activation_function", R"("relu")"},
                                   {"layer_norm_epsilon", "1e-6"},
                                   {"scale_attn_weights", "false"},
                                   {"scale_attn_by_inverse_layer_idx", "true"},
                                   {"tie_word_embeddings", "false"}}) {
    WriteConfig(absl::StrCat("\"", key, "\": ", value));
    EXPECT_ERROR(StartGpt("heads: 12"), absl::StrCat("config.json has ", key));
  }
  WriteConfig("oops");
  EXPECT_ERROR(StartGpt("heads: 12"), "is not a JSON object");
}

TEST(ForeignGpt, ItsConfigMustLieWithinTheRoots) {
  WriteForeign();
  const Path outside = WriteTestFile("elsewhere/config.json", R"({"n_head": 6})");
  std::filesystem::create_symlink(outside, TestDir() / "model/config.json");
  const Roots roots({TestDir() / "model", TestDir() / "ids.bin"});
  EXPECT_ERROR(StartGpt("heads: 12", roots), "config.json lies outside what this daemon allows");
}

TEST(ForeignGpt, ItsTokensAreATextsOwnOnlyIfTheJobSaysSo) {
  WriteTestFile("text", "abc");
  const std::string job = "model { gpt { heads: 2 } } data { train: 'text' } ";
  EXPECT_ERROR(Start(job), "does not name its tokens");
  EXPECT_OK(Start(job + "data { tokens: CHARACTERS }"));
  EXPECT_ERROR(Start(job + "data { tokens: BYTES } model { gpt { vocabulary: 50257 } }"),
               "tokenize the text with the model's own tokenizer");
  EXPECT_OK(Start(job + "init_skip: 'transformer.wte'"));
}

TEST(ForeignGpt, ItsOutputLayerMustBeItsEmbeddingOrBeSkipped) {
  const auto layout = Parse<Layout>("tensors { name: 'transformer.wte.weight' shape: [1, 2] }");
  std::vector<float> loaded;
  const auto load = [&](float head, const std::vector<std::string>& skip) {
    return LoadWeights(layout, WriteForeign({{"wte.weight", 3}, {"lm_head.weight", head}}), skip,
                       [&](int64_t, absl::Span<const float> values) {
                         loaded.assign(values.begin(), values.end());
                         return absl::OkStatus();
                       });
  };
  EXPECT_OK(load(3, {}));
  EXPECT_ERROR(load(4, {}), "lm_head.weight differs from transformer.wte.weight");
  EXPECT_OK(load(4, {"wte."}));
  loaded.clear();
  EXPECT_OK(load(4, {"lm_head"}));
  EXPECT_THAT(loaded, testing::ElementsAre(3, 3));
}

TEST(OwnGpt, ItsEmbeddingIsNeverUsedForOtherCharacters) {
  const SafetensorsFile file{
      .card = Parse<ModelCard>("model { gpt {} } schema { kind: TOKENS alphabet: [97, 98] }")};
  const auto check = [&](const std::string& skip, const std::string& alphabet) {
    return CheckModelFile(file, Parse<Job>("model { gpt {} } init_skip: '" + skip + "'"),
                          Parse<Schema>("kind: TOKENS alphabet: " + alphabet), Roots());
  };
  EXPECT_OK(check("h.0.", "[97, 98]"));
  EXPECT_ERROR(check("h.0.", "[98, 99]"), "has other tokens than the data");
  EXPECT_OK(check("wte", "[98, 99]"));
}

TEST(ForeignResNet, ItsStemIsStatedOrFollowsFromItsConfig) {
  WriteToyData(TestDir(), "a", 8);
  const std::string job = "data { train: 'a-images-idx3' } model { resnet18 {} } ";
  EXPECT_ERROR(Start(job), "add --set model.resnet18.stem=LARGE");
  EXPECT_OK(Start(job + "model { resnet18 { stem: SMALL } }"));
  WriteConfig(R"("architecture": "resnet18", "global_pool": "avg")");
  EXPECT_OK(Start(job));
  WriteConfig(R"("architecture": "resnetblur18")");
  EXPECT_ERROR(Start(job), "has architecture \"resnetblur18\"");
  WriteConfig(R"("architecture": "resnet18", "model_args": {"act_layer": "silu"})");
  EXPECT_ERROR(Start(job), "has model_args/act_layer \"silu\"");
}

TEST(ForeignInputs, AreNeverScaledByTheDataAtHand) {
  const SafetensorsFile file = WriteForeign();
  const auto check = [&](const std::string& schema) {
    return CheckForeignInputs(file, Parse<Schema>(schema));
  };
  EXPECT_ERROR(check("kind: TABLE label { kind: CATEGORY }"), "how its columns were scaled");
  EXPECT_ERROR(check("kind: SPARSE label { kind: CATEGORY }"), "how its columns were scaled");
  EXPECT_ERROR(check("kind: DENSE label { kind: NUMBER }"), "how its label was scaled");
  EXPECT_OK(check("pixels: true label { kind: CATEGORY }"));
  WriteConfig(R"("pretrained_cfg": {"mean": [0.5, 0.5, 0.5], "std": [1, 1, 1]})");
  EXPECT_ERROR(check("pixels: true label { kind: CATEGORY }"), "takes normalised images");
  EXPECT_OK(check("pixels: false label { kind: CATEGORY }"));
}

}  // namespace
}  // namespace tandem
