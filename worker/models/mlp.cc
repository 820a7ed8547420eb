#include "worker/models/mlp.h"

#include <vector>

#include "worker/nn/linear_stack.h"

namespace tandem {
namespace {

class Stack final : public Model {
 public:
  Stack(const std::vector<LinearStack::Layer>& layers, int rows, Arena& arena)
      : Model(layers.back().options.out), layers_(layers, BuilderFor(arena, rows)) {}

  float* Forward(Pass& pass, const Input& input) override { return layers_.Forward(pass, input); }
  void Backward(Pass& pass, float* gradient) override { layers_.Backward(pass, gradient, nullptr); }

 private:
  LinearStack layers_;
};

}  // namespace

std::unique_ptr<Model> NewMlp(const ModelConfig::Mlp& config, DataShape data, int rows,
                              Arena& arena) {
  return std::make_unique<Stack>(
      LinearStack::Perceptron("", data.features, config.hidden(), data.outputs()), rows, arena);
}

std::unique_ptr<Model> NewLinearModel(DataShape data, int rows, Arena& arena) {
  const Linear::Options options{
      .in = data.features, .out = data.classes == 2 ? 1 : data.outputs(), .init = Init()};
  return std::make_unique<Stack>(std::vector<LinearStack::Layer>{{"", options}}, rows, arena);
}

}  // namespace tandem
