#include "worker/models/mlp.h"

#include <vector>

#include "worker/nn/linear_stack.h"

namespace tandem {
namespace {

class Stack final : public Model {
 public:
  Stack(const std::vector<LinearStack::Layer>& layers, bool sparse, const Activations& activations)
      : Model(layers.back().options.out, activations),
        layers_(layers, sparse, BuilderFor(activations)) {}

  void Forward(Pass& pass, const Input& input, OutputSink take) override {
    take({layers_.Forward(pass, input), 0, input.rows, outputs()});
  }
  void Backward(Pass& pass) override { layers_.Backward(pass, nullptr); }

 private:
  LinearStack layers_;
};

}  // namespace

std::unique_ptr<Model> NewMlp(const ModelConfig::Mlp& config, DataShape data,
                              const Activations& activations) {
  return std::make_unique<Stack>(
      LinearStack::Perceptron("", data.features, config.hidden(), data.outputs()), data.sparse(),
      activations);
}

std::unique_ptr<Model> NewLinearModel(DataShape data, const Activations& activations) {
  const Linear::Options options{
      .in = data.features, .out = data.classes == 2 ? 1 : data.outputs(), .init = Init()};
  return std::make_unique<Stack>(std::vector<LinearStack::Layer>{{"", options}}, data.sparse(),
                                 activations);
}

}  // namespace tandem
