// The safetensors format: a length, a JSON header, then the tensors back to back. A model's flat
// buffer is already that last part.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "proto/model_card.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

ModelCard CardFor(const Job& job, const Schema& schema);

// The bytes that go before the flat buffer.
std::string SafetensorsHeader(const Layout& layout, const ModelCard& card);

// A file from any writer. Only its header is kept in memory.
struct SafetensorsFile {
  struct Tensor {
    std::string type;
    std::vector<int64_t> shape;
    // In the file.
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  static absl::StatusOr<SafetensorsFile> Open(const Path& path);

  // The values of one of `tensors`, which must be finite and F32, F64, F16 or BF16.
  absl::StatusOr<std::vector<float>> Read(const std::string& name) const;

  Path path;
  std::map<std::string, Tensor> tensors;
  // Only Tandem's files have one.
  std::optional<ModelCard> card;
};

}  // namespace tandem
