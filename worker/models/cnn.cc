#include "worker/models/cnn.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "worker/nn/image_layers.h"
#include "worker/nn/linear.h"

namespace tandem {
namespace {

std::vector<int> ChannelsOf(const ModelConfig::Cnn& config) {
  if (config.channels().empty()) return {32, 64};
  return {config.channels().begin(), config.channels().end()};
}

class Cnn final : public Model {
 public:
  Cnn(const ModelConfig::Cnn& config, ImageShape shape, int outputs, const Activations& activations)
      : Model(outputs, activations), input_(shape, BuilderFor(activations)) {
    const Builder builder = BuilderFor(activations);
    int64_t largest = config.hidden();
    for (const int channels : ChannelsOf(config)) {
      const Conv2d convolution(absl::StrCat(3 * stages_.size(), "."), shape, channels, {3},
                               Conv2d::Then::kReluAndPool, builder);
      stages_.push_back({convolution, MaxPool2d(convolution.shape(), {2, 2}, builder)});
      largest = std::max(largest, convolution.shape().size());
      shape = stages_.back().pool.shape();
    }
    flat_ = builder.NewActivations(shape.size());
    hidden_.emplace(absl::StrCat(3 * stages_.size() + 1, "."),
                    Linear::Options{.in = static_cast<int>(shape.size()),
                                    .out = config.hidden(),
                                    .activation = ops::Activation::kRelu,
                                    .hidden = true},
                    builder);
    head_.emplace(absl::StrCat(3 * stages_.size() + 3, "."),
                  Linear::Options{.in = config.hidden(), .out = outputs, .last = true}, builder);
    first_gradient_ = builder.NewActivations(largest);
    second_gradient_ = builder.NewActivations(largest);
  }

  void Forward(Pass& pass, const Input& input, OutputSink take) override {
    rows_ = input.rows;
    ops::ConstTensor x = input_.Forward(pass, input);
    for (Stage& stage : stages_)
      x = stage.pool.Forward(pass, stage.convolution.Forward(pass, x, rows_), rows_);
    // PyTorch flattens channels first.
    const ImageShape shape = stages_.back().pool.shape();
    pass.device.Run(ops::Transpose{x, flat_, rows_, shape.pixels(), shape.channels});
    take({head_->Forward(pass, hidden_->Forward(pass, flat_, rows_), rows_), 0, rows_, outputs()});
  }

  void Backward(Pass& pass) override {
    head_->Backward(pass, head_->output(), first_gradient_);
    hidden_->Backward(pass, first_gradient_, second_gradient_);
    const ImageShape shape = stages_.back().pool.shape();
    pass.device.Run(
        ops::Transpose{second_gradient_, first_gradient_, rows_, shape.channels, shape.pixels()});
    for (size_t i = stages_.size(); i-- > 0;) {
      stages_[i].pool.Backward(pass, first_gradient_, second_gradient_);
      stages_[i].convolution.Backward(pass, second_gradient_,
                                      i > 0 ? first_gradient_ : ops::Tensor());
    }
  }

 private:
  struct Stage {
    Conv2d convolution;
    MaxPool2d pool;
  };

  ImageInput input_;
  std::vector<Stage> stages_;
  ops::Tensor flat_;
  std::optional<Linear> hidden_;
  std::optional<Linear> head_;
  ops::Tensor first_gradient_;
  ops::Tensor second_gradient_;
  int rows_ = 0;
};

}  // namespace

int64_t SmallestSide(const ModelConfig::Cnn& config) {
  return (int64_t{3} << std::min<size_t>(ChannelsOf(config).size(), 40)) - 2;
}

std::unique_ptr<Model> NewCnn(const ModelConfig::Cnn& config, DataShape data,
                              const Activations& activations) {
  return std::make_unique<Cnn>(config, ImageShape{data.height, data.width, data.channels},
                               data.outputs(), activations);
}

}  // namespace tandem
