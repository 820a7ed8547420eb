#include "worker/nn/parameters.h"

#include <cmath>

#include "common/layout/layout.h"
#include "kernels/ops/ops.h"

namespace tandem {

Init FanInInit(int64_t fan_in) { return {.bound = 1 / std::sqrt(static_cast<float>(fan_in))}; }

int AddTensor(Layout& layout, const std::string& name, std::initializer_list<int64_t> shape,
              Init init) {
  Layout::Tensor& tensor = *layout.add_tensors();
  tensor.set_name(name);
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  tensor.set_init_bound(init.bound);
  tensor.set_init_mean(init.mean);
  tensor.set_init_deviation(init.deviation);
  tensor.set_statistic(init.statistic);
  return layout.tensors_size() - 1;
}

FlatView::FlatView(const Layout& layout, float* values, float* gradient, RoundedCopy rounded)
    : FlatView(layout, values, rounded) {
  writable_ = values;
  gradient_ = gradient;
}

FlatView::FlatView(const Layout& layout, const float* values, RoundedCopy rounded)
    : values_(values),
      layout_(&layout),
      rounded_(rounded),
      is_rounded_(layout.tensors_size()),
      offsets_(TensorOffsets(layout)) {}

// Merges, joins and checkpoints change the weights too, so no copy is kept from one pass to the
// next.
absl::Status FlatView::BeginPass() {
  is_rounded_.assign(is_rounded_.size(), false);
  return absl::OkStatus();
}

ops::ConstTensor FlatView::Operand(int tensor) {
  if (!rounded_.values) return Values(tensor);
  const ops::Tensor copy = rounded_.values + offsets_[tensor];
  if (!is_rounded_[tensor])
    rounded_.device->Run(ops::Cast{Values(tensor), copy, TensorSize(layout_->tensors(tensor))});
  is_rounded_[tensor] = true;
  return copy;
}

}  // namespace tandem
