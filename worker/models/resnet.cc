#include "worker/models/resnet.h"

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "worker/nn/batch_norm.h"
#include "worker/nn/linear.h"

namespace tandem {
namespace {

// The first holds the gradient on its way down, and the others are scratch space.
using ResidualGradients = std::array<ops::Tensor, 3>;

// A convolution and its batch norm.
class Unit {
 public:
  Unit(const std::string& convolution, const std::string& norm, ImageShape in, int out,
       Filter filter, bool relu, const Builder& builder)
      : convolution_(convolution, in, out, filter, Conv2d::Then::kBatchNorm, builder),
        norm_(norm, convolution_.shape(), relu, builder) {}

  ImageShape shape() const { return convolution_.shape(); }

  ops::Tensor Forward(Pass& pass, ops::ConstTensor input, int rows,
                      ops::ConstTensor shortcut = {}) {
    return norm_.Forward(pass, convolution_.Forward(pass, input, rows), rows, shortcut);
  }
  // `input_gradient` may be `gradient`.
  void Backward(Pass& pass, ops::Tensor gradient, ops::Tensor scratch, ops::Tensor input_gradient) {
    norm_.Backward(pass, gradient, scratch);
    convolution_.Backward(pass, scratch, input_gradient);
  }

 private:
  Conv2d convolution_;
  BatchNorm2d norm_;
};

class ResidualBlock {
 public:
  ResidualBlock(const std::string& prefix, ImageShape in, int out, int stride,
                const Builder& builder)
      : in_(in),
        first_(prefix + "conv1.", prefix + "bn1.", in, out, {3, stride, 1}, true, builder),
        second_(prefix + "conv2.", prefix + "bn2.", first_.shape(), out, {3, 1, 1}, true, builder) {
    if (stride > 1) {
      shortcut_.emplace(prefix + "downsample.0.", prefix + "downsample.1.", in, out,
                        Filter{1, stride}, false, builder);
    }
  }

  ImageShape shape() const { return second_.shape(); }

  ops::Tensor Forward(Pass& pass, ops::ConstTensor input, int rows) {
    ops::ConstTensor shortcut = input;
    if (shortcut_.has_value()) shortcut = shortcut_->Forward(pass, input, rows);
    return second_.Forward(pass, first_.Forward(pass, input, rows), rows, shortcut);
  }

  void Backward(Pass& pass, const ResidualGradients& gradients, int rows) {
    const auto [gradient, scratch, branch] = gradients;
    second_.Backward(pass, gradient, scratch, branch);
    first_.Backward(pass, branch, scratch, branch);
    if (shortcut_.has_value()) shortcut_->Backward(pass, gradient, scratch, gradient);
    pass.device.Run(ops::Add{gradient, branch, rows * in_.size()});
  }

 private:
  ImageShape in_;
  Unit first_;
  Unit second_;
  std::optional<Unit> shortcut_;
};

class ResNet18 final : public Model {
 public:
  ResNet18(ImageShape shape, bool large, int width, int outputs, const Activations& activations)
      : Model(outputs, activations),
        input_(shape, BuilderFor(activations)),
        stem_("conv1.", "bn1.", shape, width, large ? Filter{7, 2, 3} : Filter{3, 1, 1}, true,
              BuilderFor(activations)) {
    const Builder builder = BuilderFor(activations);
    shape = large ? pool_.emplace(stem_.shape(), Filter{3, 2, 1}, builder).shape() : stem_.shape();
    int64_t largest = stem_.shape().size();
    for (int stage = 0; stage < 4; ++stage) {
      for (int i = 0; i < 2; ++i) {
        shape = blocks_
                    .emplace_back(absl::StrCat("layer", stage + 1, ".", i, "."), shape,
                                  width << stage, stage > 0 && i == 0 ? 2 : 1, builder)
                    .shape();
        largest = std::max(largest, shape.size());
      }
    }
    features_ = builder.NewActivations(shape.channels);
    head_.emplace("fc.", Linear::Options{.in = shape.channels, .out = outputs, .last = true},
                  builder);
    for (ops::Tensor& buffer : gradients_) buffer = builder.NewActivations(largest);
  }

  void Forward(Pass& pass, const Input& input, OutputSink take) override {
    rows_ = input.rows;
    ops::ConstTensor x = stem_.Forward(pass, input_.Forward(pass, input), rows_);
    if (pool_.has_value()) x = pool_->Forward(pass, x, rows_);
    for (ResidualBlock& block : blocks_) x = block.Forward(pass, x, rows_);
    const ImageShape shape = blocks_.back().shape();
    pass.device.Run(ops::MeanPool{x, features_, rows_, shape.pixels(), shape.channels});
    take({head_->Forward(pass, features_, rows_), 0, rows_, outputs()});
  }

  void Backward(Pass& pass) override {
    const auto [gradient, scratch, other] = gradients_;
    head_->Backward(pass, head_->output(), scratch);
    const ImageShape shape = blocks_.back().shape();
    pass.device.Run(
        ops::MeanPoolBackward{scratch, gradient, rows_, shape.pixels(), shape.channels});
    for (ResidualBlock& block : std::views::reverse(blocks_))
      block.Backward(pass, gradients_, rows_);
    if (pool_.has_value()) pool_->Backward(pass, gradient, other);
    stem_.Backward(pass, pool_.has_value() ? other : gradient, scratch, {});
  }

 private:
  ImageInput input_;
  Unit stem_;
  std::optional<MaxPool2d> pool_;
  std::vector<ResidualBlock> blocks_;
  ops::Tensor features_;
  std::optional<Linear> head_;
  ResidualGradients gradients_{};
  int rows_ = 0;
};

}  // namespace

std::unique_ptr<Model> NewResNet18(const ModelConfig::ResNet& config, DataShape data,
                                   const Activations& activations) {
  const bool large = config.stem() == ModelConfig::ResNet::AUTO
                         ? std::max(data.height, data.width) > 64
                         : config.stem() == ModelConfig::ResNet::LARGE;
  return std::make_unique<ResNet18>(ImageShape{data.height, data.width, data.channels}, large,
                                    config.width(), data.outputs(), activations);
}

}  // namespace tandem
