#include "worker/models/mlp.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "worker/nn/linear.h"

namespace tandem {
namespace {

class Mlp final : public Model {
 public:
  Mlp(const ModelConfig::Mlp& config, DataShape data, int batch_size, Arena& arena) {
    int in = data.features;
    int widest = 0;
    for (int i = 0; i <= config.hidden_size(); ++i) {
      const bool hidden = i < config.hidden_size();
      const int out = hidden ? config.hidden(i) : data.classes;
      layers_.emplace_back(std::to_string(2 * i), Linear::Shape{in, out, hidden}, batch_size,
                           layout_, arena);
      if (hidden) widest = std::max(widest, out);
      in = out;
    }
    for (float*& buffer : gradients_) buffer = arena.New<float>(int64_t{batch_size} * widest);
  }

  const Layout& layout() const override { return layout_; }

  float* Forward(ParameterView& parameters, const float* input, int rows) override {
    float* output = nullptr;
    for (Linear& layer : layers_) input = output = layer.Forward(parameters, input, rows);
    return output;
  }

  void Backward(ParameterView& parameters, float* logit_gradient) override {
    float* gradient = logit_gradient;
    for (size_t i = layers_.size(); i-- > 0;) {
      float* next = i > 0 ? gradients_[i % 2] : nullptr;
      layers_[i].Backward(parameters, gradient, next);
      gradient = next;
    }
  }

 private:
  Layout layout_;
  std::vector<Linear> layers_;
  // A layer reads its output's gradient from one and writes its input's to the other.
  std::array<float*, 2> gradients_{};
};

}  // namespace

std::unique_ptr<Model> NewMlp(const ModelConfig::Mlp& config, DataShape data, int batch_size,
                              Arena& arena) {
  return std::make_unique<Mlp>(config, data, batch_size, arena);
}

}  // namespace tandem
