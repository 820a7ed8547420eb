#include "worker/pretrained/llama_config.h"

#include "common/config/language_model.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

using Llama = ModelConfig::Llama;
using ::testing::HasSubstr;

OrderedJson ConfigWith(const char* changes) {
  OrderedJson config = ConfigOf(WithAllSizes(Parse<Llama>("layers: 2 width: 24 heads: 4"), 50));
  config.update(ParseJson(changes));
  return config;
}

TEST(LlamaConfig, ReadsWhatItWrites) {
  for (const char* text : {"qkv_bias: true qk_norm: false tied: false kv_heads: 3",
                           "qkv_bias: false qk_norm: true tied: true head_size: 10 rope_scaling { "
                           "factor: 32 low_frequency_factor: 2 high_frequency_factor: 5 "
                           "original_context: 64 }"}) {
    Llama llama = WithAllSizes(Parse<Llama>(text), 50);
    llama.MergeFrom(Parse<Llama>(
        "context: 1024 layers: 3 width: 768 heads: 12 rope_theta: 5e5 norm_epsilon: 1e-7"));
    EXPECT_EQ(LlamaOf(ConfigOf(llama), {}).value().SerializeAsString(), llama.SerializeAsString());
  }
}

TEST(LlamaConfig, RefusesByNameWhatItWouldComputeOtherwise) {
  for (const auto& [changes, named] : {
           std::pair{R"({"model_type": "mixtral"})", "mixtral"},
           {R"({"architectures": ["LlamaForSequenceClassification"]})", "SequenceClassification"},
           {R"({"auto_map": {}})", "auto_map"},
           {R"({"hidden_act": "gelu"})", "hidden_act"},
           {R"({"attention_bias": true})", "attention_bias"},
           {R"({"mlp_bias": true})", "mlp_bias"},
           {R"({"use_sliding_window": true})", "use_sliding_window"},
           {R"({"layer_types": ["sliding_attention"]})", "sliding_attention"},
           {R"({"attention_dropout": 0.1})", "attention_dropout"},
           {R"({"quantization_config": {}})", "quantization_config"},
           {R"({"rope_scaling": {"type": "yarn"}})", "yarn"},
           {R"({"rope_parameters": {"partial_rotary_factor": 0.5}})", "partial_rotary_factor"},
           {R"({"rope_scaling": {"rope_type": "llama3"}})", "factor"},
           {R"({"num_key_value_heads": 3})", "num_key_value_heads"},
           {R"({"num_attention_heads": 0})", "heads"},
           {R"({"hidden_size": 1e30})", "width"},
           {R"({"vocab_size": "many"})", "wrong type"},
       }) {
    EXPECT_THAT(LlamaOf(ConfigWith(changes), {}).status().message(), HasSubstr(named));
  }
}

TEST(LlamaConfig, AJobMayRepeatItsSizesButNotChangeThem) {
  const Llama llama =
      LlamaOf(ConfigWith("{}"), Parse<Llama>("layers: 2 context: 7 lora { rank: 3 }")).value();
  EXPECT_EQ(llama.context(), 7);
  EXPECT_EQ(llama.lora().rank(), 3);
  EXPECT_THAT(LlamaOf(ConfigWith("{}"), Parse<Llama>("layers: 3")).status().message(),
              HasSubstr("layers: 3 -> 2"));
}

TEST(ParseJson, RefusesDeepNesting) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(ParseJson(nested(kDeepestJson)).is_array());
  EXPECT_TRUE(ParseJson(nested(1'000'000)).is_discarded());
}

}  // namespace
}  // namespace tandem
