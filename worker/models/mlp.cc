#include "worker/models/mlp.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "worker/nn/linear.h"

namespace tandem {
namespace {

struct NamedLayer {
  std::string prefix;
  Linear::Options options;
};

class Stack final : public Model {
 public:
  Stack(const std::vector<NamedLayer>& layers, int rows, Arena& arena)
      : Model(layers.back().options.out) {
    int widest = 0;
    for (const auto& [prefix, options] : layers) {
      if (!layers_.empty()) widest = std::max(widest, options.in);
      layers_.emplace_back(prefix, options, BuilderFor(arena, rows));
    }
    for (float*& buffer : gradients_) buffer = arena.New<float>(int64_t{rows} * widest);
  }

  float* Forward(Pass& pass, const Input& input) override {
    float* output = nullptr;
    for (Linear& layer : layers_)
      output = layer.Forward(pass, output == nullptr ? input : Input{input.rows, output});
    return output;
  }

  void Backward(Pass& pass, float* gradient) override {
    for (size_t i = layers_.size(); i-- > 0;) {
      float* next = i > 0 ? gradients_[i % 2] : nullptr;
      layers_[i].Backward(pass, gradient, next);
      gradient = next;
    }
  }

 private:
  std::vector<Linear> layers_;
  // A layer reads its output's gradient from one and writes its input's to the other.
  std::array<float*, 2> gradients_{};
};

}  // namespace

std::unique_ptr<Model> NewMlp(const ModelConfig::Mlp& config, DataShape data, int rows,
                              Arena& arena) {
  std::vector<NamedLayer> layers;
  for (int i = 0; i <= config.hidden_size(); ++i) {
    const bool hidden = i < config.hidden_size();
    layers.push_back({absl::StrCat(2 * i, "."),
                      {i == 0 ? data.features : config.hidden(i - 1),
                       hidden ? config.hidden(i) : data.outputs(), hidden}});
  }
  return std::make_unique<Stack>(layers, rows, arena);
}

std::unique_ptr<Model> NewLinearModel(DataShape data, int rows, Arena& arena) {
  const Linear::Options options{
      .in = data.features, .out = data.classes == 2 ? 1 : data.outputs(), .init = Init()};
  return std::make_unique<Stack>(std::vector<NamedLayer>{{"", options}}, rows, arena);
}

}  // namespace tandem
