// How layers reach their parameters. They hold only tensors' indices, so the same model can run on
// the worker's weights, on the global model, or on tensors that are gathered when needed.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/device.h"
#include "kernels/ops/tensor.h"
#include "proto/plan.pb.h"

namespace tandem {

// See Layout::Tensor.
struct Init {
  float bound = 0;
  float mean = 0;
  float deviation = 0;
  bool statistic = false;
};

// PyTorch's default for linear and convolutional layers.
Init FanInInit(int64_t fan_in);

// Appends a tensor to the layout and returns its index.
int AddTensor(Layout& layout, const std::string& name, std::initializer_list<int64_t> shape,
              Init init);

class ParameterView {
 public:
  virtual ~ParameterView() = default;

  // Comes before each batch. A view that can fail says so here for the passes so far.
  virtual absl::Status BeginPass() = 0;

  // All are on the device.
  virtual const float* Values(int tensor) = 0;
  // The values in the model's own type, for a product to read.
  virtual ops::ConstTensor Operand(int tensor) = 0;
  virtual float* Gradient(int tensor) = 0;
  // The values of a statistic, for training to update.
  virtual float* Statistic(int tensor) = 0;
  // Says that the ops queued so far complete the tensor's gradient.
  virtual void GradientDone(int tensor) = 0;
};

// Tensors that lie back to back in flat buffers.
class FlatView final : public ParameterView {
 public:
  // For a model in bf16: room for a copy of the parameters. A pass rounds each at its first use.
  struct RoundedCopy {
    Device* device;
    ops::Tensor values;
  };

  FlatView(const Layout& layout, float* values, float* gradient, RoundedCopy rounded = {});
  // A view that cannot train.
  FlatView(const Layout& layout, const float* values, RoundedCopy rounded = {});

  absl::Status BeginPass() override;
  ops::ConstTensor Operand(int tensor) override;
  const float* Values(int tensor) override { return values_ + offsets_[tensor]; }
  float* Gradient(int tensor) override { return gradient_ + offsets_[tensor]; }
  float* Statistic(int tensor) override { return writable_ + offsets_[tensor]; }
  void GradientDone(int /*tensor*/) override {}

 private:
  const float* values_;
  float* writable_ = nullptr;
  float* gradient_ = nullptr;
  const Layout* layout_;
  RoundedCopy rounded_;
  // By tensor.
  std::vector<bool> is_rounded_;
  std::vector<int64_t> offsets_;
};

}  // namespace tandem
