#include "worker/predict/stored_rows.h"

#include "common/base/status.h"

namespace tandem {

absl::StatusOr<Table> LoadStoredRows(const SafetensorsFile& file, const Layout::Table& layout,
                                     const absl::flat_hash_set<uint64_t>& keys) {
  Job stateless;
  stateless.mutable_table()->mutable_sgd();
  ASSIGN_OR_RETURN(Table table, Table::Create(stateless, layout, 0));
  RETURN_IF_ERROR(file.ReadTable(table.width(), [&](const RowBlock& block) {
    for (size_t i = 0; i < block.keys.size(); ++i) {
      if (!keys.contains(block.keys[i])) continue;
      RETURN_IF_ERROR(WithContext(
          file.path.string(), table.Load(block.keys[i], &block.values[i * table.width()], false)));
    }
    return absl::OkStatus();
  }));
  return table;
}

}  // namespace tandem
