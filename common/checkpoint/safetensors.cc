#include "common/checkpoint/safetensors.h"

#include <cstdint>
#include <vector>

#include "common/sync/layout.h"
#include "nlohmann/json.hpp"

namespace tandem {

std::string SafetensorsHeader(const Layout& layout) {
  nlohmann::ordered_json header;
  header["__metadata__"] = {{"format", "pt"}};
  int64_t offset = 0;
  for (const Layout::Tensor& tensor : layout.tensors()) {
    const int64_t end = offset + TensorSize(tensor) * int64_t{sizeof(float)};
    header[tensor.name()] = {
        {"dtype", "F32"},
        {"shape", std::vector<int64_t>(tensor.shape().begin(), tensor.shape().end())},
        {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string json = header.dump();
  // Readers that map the file want the values aligned.
  json.resize((json.size() + 7) / 8 * 8, ' ');
  const uint64_t size = json.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + json;
}

}  // namespace tandem
