#include "worker/nn/parameters.h"

#include "common/sync/layout.h"

namespace tandem {

int AddTensor(Layout& layout, const std::string& name, std::initializer_list<int64_t> shape,
              float init_bound) {
  Layout::Tensor& tensor = *layout.add_tensors();
  tensor.set_name(name);
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  tensor.set_init_bound(init_bound);
  return layout.tensors_size() - 1;
}

FlatView::FlatView(const Layout& layout, const float* values, float* gradient)
    : values_(values), gradient_(gradient) {
  int64_t offset = 0;
  for (const Layout::Tensor& tensor : layout.tensors()) {
    offsets_.push_back(offset);
    offset += TensorSize(tensor);
  }
}

}  // namespace tandem
