#include "worker/models/factorization.h"

#include <optional>
#include <vector>

#include "worker/nn/linear_stack.h"

namespace tandem {
namespace {

const ModelConfig::Factors& FactorsOf(const ModelConfig& config) {
  if (config.has_deepfm()) return config.deepfm().machine();
  if (config.has_ranking()) return config.ranking().machine();
  return config.has_matrix_factorization() ? config.matrix_factorization()
                                           : config.factorization_machine();
}

class Factorization final : public Model {
 public:
  Factorization(const ModelConfig& config, DataShape data, const Activations& activations)
      : Model(data.candidates, activations),
        factors_(config.has_sparse_linear() ? 0 : FactorsOf(config).factors()),
        fields_(data.features),
        l2_(static_cast<float>(FactorsOf(config).l2())),
        sums_(activations.arena.New<float>(int64_t{activations.rows} * outputs() * factors_ + 1)),
        output_(activations.arena.New<float>(int64_t{activations.rows} * outputs())) {
    const Builder builder = BuilderFor(activations);
    Layout::Table& table = *builder.layout.mutable_table();
    table.set_width(1 + factors_);
    table.set_zeros(1);
    table.set_init_deviation(static_cast<float>(FactorsOf(config).init_deviation()));
    bias_ = AddTensor(builder.layout, "bias", {1}, Init());
    if (!config.has_deepfm()) return;
    std::vector<int32_t> hidden(config.deepfm().hidden().begin(), config.deepfm().hidden().end());
    if (hidden.empty()) hidden = {256, 128};
    deep_.emplace(LinearStack::Perceptron("deep.", fields_ * factors_, hidden, 1), /*sparse=*/false,
                  builder);
    vectors_ = builder.arena.New<float>(int64_t{builder.rows} * fields_ * factors_);
    vector_gradient_ = builder.arena.New<float>(int64_t{builder.rows} * fields_ * factors_);
    if (data.bags) bag_scores_ = builder.arena.New<float>(int64_t{builder.rows} * fields_);
  }

  void Forward(Pass& pass, const Input& input, OutputSink take) override {
    input_ = input;
    const float* extra = nullptr;
    if (deep_.has_value()) {
      GatherVectors(pass);
      extra = deep_output_ = deep_->Forward(pass, {input.rows, vectors_}).As<float>();
    }
    pass.device.Run(ops::Interact{lookups(), pass.parameters.Values(bias_), extra, sums_, output_});
    take({output_, 0, input.rows, outputs()});
  }

  void Backward(Pass& pass) override {
    // The gradient reaches the table by `uses`, which count in bags if there are any.
    if (input_.bag_values != nullptr) input_.values = input_.bag_values;
    const float* gradient = output_;
    if (deep_.has_value()) {
      pass.device.Run(ops::Cast{gradient, deep_output_, input_.rows});
      deep_->Backward(pass, vector_gradient_);
    }
    float* bias_gradient = pass.parameters.Gradient(bias_);
    // The bias cancels in a softmax over candidates, where a sum would give only rounding errors.
    pass.device.Run(outputs() == 1 ? ops::Op(ops::SumRows{gradient, input_.rows, 1, bias_gradient})
                                   : ops::Op(ops::Fill{bias_gradient, 1, 0}));
    pass.parameters.GradientDone(bias_);
    pass.device.Run(ops::InteractBackward{lookups(), input_.uses, sums_, gradient, vector_gradient_,
                                          l2_ / static_cast<float>(input_.rows * outputs()),
                                          input_.table_gradient});
  }

 private:
  ops::Lookups lookups() const {
    return {
        {input_.rows * outputs(), input_.table_rows, input_.offsets, input_.indices, input_.values},
        input_.table,
        factors_};
  }

  // A bag's vector is the sum that Interact gives for an example of just its entries.
  void GatherVectors(Pass& pass) {
    ops::Lookups in = lookups();
    if (input_.bag_offsets == nullptr)
      return pass.device.Run(ops::GatherFactors{in, int64_t{input_.rows} * fields_, vectors_});
    in.x.rows *= fields_;
    in.x.offsets = input_.bag_offsets;
    pass.device.Run(
        ops::Interact{in, pass.parameters.Values(bias_), nullptr, vectors_, bag_scores_});
  }

  int factors_;
  int fields_;
  float l2_;
  float* sums_;
  float* output_;
  int bias_ = 0;
  std::optional<LinearStack> deep_;
  // Null without `deep_`.
  float* vectors_ = nullptr;
  float* deep_output_ = nullptr;
  float* vector_gradient_ = nullptr;
  // Interact's other result, for bags. Nothing reads it.
  float* bag_scores_ = nullptr;
  Input input_;
};

}  // namespace

std::unique_ptr<Model> NewFactorization(const ModelConfig& config, DataShape data,
                                        const Activations& activations) {
  return std::make_unique<Factorization>(config, data, activations);
}

}  // namespace tandem
