// Layers on images, which between layers are [batch, height, width, channels].
#pragma once

#include <optional>
#include <string>

#include "worker/nn/model.h"
#include "worker/nn/rounding.h"

namespace tandem {

struct ImageShape {
  int height;
  int width;
  int channels;

  int pixels() const { return height * width; }
  int64_t size() const { return int64_t{pixels()} * channels; }
};

struct Filter {
  int size;
  int stride = 1;
  int padding = 0;
};

// Takes a data set's images, which are channels first.
class ImageInput {
 public:
  ImageInput(ImageShape shape, const Builder& builder);
  ops::ConstTensor Forward(Pass& pass, const Input& input);

 private:
  ImageShape shape_;
  // One channel needs only rounding, and more are transposed into `output_`.
  Rounding rounding_;
  ops::Tensor output_;
};

class Conv2d {
 public:
  enum class Then : uint8_t {
    // A bias and a ReLU, whose backward pass is left to the MaxPool2d that must follow.
    kReluAndPool,
    // No bias, and ResNet's first weights.
    kBatchNorm,
  };

  Conv2d(const std::string& prefix, ImageShape in, int out, Filter filter, Then then,
         const Builder& builder);

  ImageShape shape() const {
    return {shape_.window.OutHeight(), shape_.window.OutWidth(), shape_.out};
  }
  ops::Tensor Forward(Pass& pass, ops::ConstTensor input, int rows);
  // `input_gradient` is absent where nothing needs it.
  void Backward(Pass& pass, ops::ConstTensor gradient, ops::Tensor input_gradient);

 private:
  ops::Convolution shape_;
  int weight_;
  std::optional<int> bias_;
  ops::Tensor output_;
  ops::ConstTensor input_;
};

// Its input is a ReLU's output. It does that ReLU's backward pass too, where there are fewer
// values.
class MaxPool2d {
 public:
  MaxPool2d(ImageShape in, Filter filter, const Builder& builder);

  ImageShape shape() const { return {window_.OutHeight(), window_.OutWidth(), window_.channels}; }
  ops::Tensor Forward(Pass& pass, ops::ConstTensor input, int rows);
  void Backward(Pass& pass, ops::Tensor gradient, ops::Tensor input_gradient);

 private:
  ops::Window window_;
  ops::Tensor output_;
  int32_t* taps_;
};

}  // namespace tandem
