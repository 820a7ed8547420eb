// Lets layers that are built alike use the same buffers, where only one needs them at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/arena.h"

namespace tandem {

class SharedBuffers {
 public:
  // The requests that follow repeat those since the last call, and get the same buffers.
  void Rewind() { next_ = 0; }

  ops::Tensor Next(Arena& arena, ops::DType type, int64_t count) {
    if (next_ == buffers_.size()) buffers_.push_back(arena.NewTensor(type, count));
    return buffers_[next_++];
  }

 private:
  std::vector<ops::Tensor> buffers_;
  size_t next_ = 0;
};

}  // namespace tandem
