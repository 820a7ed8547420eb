#include "common/membership/share_pieces.h"

#include <string>
#include <utility>
#include <vector>

#include "common/base/status.h"

namespace tandem {

absl::Status SendShare(CheckpointShare& share, const CheckpointPiece& header,
                       absl::FunctionRef<absl::Status(const CheckpointPiece&)> send) {
  const auto send_arrays = [&](bool of_model) -> absl::Status {
    CheckpointPiece piece = header;
    piece.set_share_bytes(share.TotalBytes());
    for (int i = 0; i < share.manifest.parts_size(); ++i) {
      if (IsOfModel(share.manifest.parts(i)) != of_model) continue;
      ASSIGN_OR_RETURN(const std::string_view bytes, share.Seal(i));
      *piece.mutable_part() = share.manifest.parts(i);
      piece.set_data(bytes);
      RETURN_IF_ERROR(send(piece));
      share.values[i] = std::vector<float>();
    }
    return absl::OkStatus();
  };
  const auto send_rows = [&]() -> absl::Status {
    CheckpointPiece piece = header;
    while (true) {
      ASSIGN_OR_RETURN(*piece.mutable_data(), share.NextRows());
      if (piece.data().empty()) return absl::OkStatus();
      *piece.mutable_table_part() = *share.manifest.table_parts().rbegin();
      if (piece.share_bytes() == 0) piece.set_share_bytes(share.TotalBytes());
      RETURN_IF_ERROR(send(piece));
    }
  };
  const auto send_manifest = [&](Manifest manifest) {
    CheckpointPiece piece = header;
    piece.set_share_bytes(share.TotalBytes());
    *piece.mutable_share() = std::move(manifest);
    return send(piece);
  };

  RETURN_IF_ERROR(send_arrays(/*of_model=*/true));
  RETURN_IF_ERROR(send_rows());
  share.rows.reset();
  if (share.halt) RETURN_IF_ERROR(send_manifest(share.ModelOnly()));
  RETURN_IF_ERROR(send_arrays(/*of_model=*/false));
  return send_manifest(share.manifest);
}

}  // namespace tandem
