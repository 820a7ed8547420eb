#include "worker/nn/parameters.h"

#include <cmath>

#include "common/sync/layout.h"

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

FlatView::FlatView(const Layout& layout, float* values, float* gradient)
    : values_(values), writable_(values), gradient_(gradient), offsets_(TensorOffsets(layout)) {}

FlatView::FlatView(const Layout& layout, const float* values)
    : values_(values), offsets_(TensorOffsets(layout)) {}

}  // namespace tandem
