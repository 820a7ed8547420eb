// How layers reach their parameters. They hold only tensors' indices, so the same model can run on
// the worker's weights, on the global model, or on tensors that are gathered when needed.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "proto/plan.pb.h"

namespace tandem {

// Appends a tensor to the layout and returns its index.
int AddTensor(Layout& layout, const std::string& name, std::initializer_list<int64_t> shape,
              float init_bound);

class ParameterView {
 public:
  virtual ~ParameterView() = default;

  // Both are on the device.
  virtual const float* Values(int tensor) = 0;
  virtual float* Gradient(int tensor) = 0;
  // Says that the ops queued so far complete the tensor's gradient.
  virtual void GradientDone(int tensor) = 0;
};

// Tensors that lie back to back in flat buffers.
class FlatView final : public ParameterView {
 public:
  // `gradient` may be null for a view that only runs forward.
  FlatView(const Layout& layout, const float* values, float* gradient);

  const float* Values(int tensor) override { return values_ + offsets_[tensor]; }
  float* Gradient(int tensor) override { return gradient_ + offsets_[tensor]; }
  void GradientDone(int /*tensor*/) override {}

 private:
  const float* values_;
  float* gradient_;
  std::vector<int64_t> offsets_;
};

}  // namespace tandem
