// The safetensors format: a length, a JSON header, then the tensors back to back. A model's flat
// buffer is already that last part.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/table/row_block.h"
#include "proto/model_card.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

ModelCard CardFor(const Job& job, const Schema& schema);

// A table's rows, in no order: their keys as I64, and their values.
inline constexpr char kTableKeys[] = "table.keys";
inline constexpr char kTableValues[] = "table.weight";

// The bytes that go first. Then come the keys of the table's rows and their values, if there is a
// table, and then the flat buffer.
std::string SafetensorsHeader(const Layout& layout, const ModelCard& card, int64_t table_rows = 0);

struct TensorEntry {
  std::string name;
  // As the format names it, and the bytes of one value.
  std::string type;
  int value_bytes;
  std::vector<int64_t> shape;
};

// The same for tensors of any types, which follow in this order.
std::string SafetensorsHeader(const std::vector<TensorEntry>& tensors, const ModelCard& card);

// A file from any writer, or several that each hold some of a model's tensors. Only its header is
// kept in memory.
struct SafetensorsFile {
  struct Tensor {
    std::string type;
    std::vector<int64_t> shape;
    Path file;
    // In that file.
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  static absl::StatusOr<SafetensorsFile> Open(const Path& path);
  // `paths` is not empty. If it has several, `path` becomes their folder.
  static absl::StatusOr<SafetensorsFile> OpenAll(const std::vector<Path>& paths);

  // The values of one of `tensors`, which must be finite and F32, F64, F16 or BF16.
  absl::StatusOr<std::vector<float>> Read(const std::string& name) const;

  // A hash of the values, which does not depend on how they were written. It reads them all.
  uint64_t Digest() const;

  // Passes the table's rows to `take`, a few megabytes at a time.
  absl::Status ReadTable(int width, absl::FunctionRef<absl::Status(const RowBlock&)> take) const;

  Path path;
  std::map<std::string, Tensor> tensors;
  // Only Tandem's files have one.
  std::optional<ModelCard> card;
};

}  // namespace tandem
