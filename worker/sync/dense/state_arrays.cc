#include "worker/sync/dense/state_arrays.h"

#include <string>
#include <utility>

#include "common/base/status.h"
#include "kernels/transfer.h"

namespace tandem {

StateArrays::StateArrays(const Plan* plan, Device* device, std::vector<Array> arrays,
                         std::optional<Positions> positions)
    : plan_(plan), device_(device), arrays_(std::move(arrays)), positions_(std::move(positions)) {
  std::erase_if(arrays_, [](const Array& array) { return array.values == nullptr; });
}

std::vector<StateArrays::Array> StateArrays::In(const Plan::Chunk& chunk, bool shared_only) const {
  std::vector<Array> arrays;
  if (positions_.has_value() && !positions_->contains(chunk.offset())) return arrays;
  for (Array array : arrays_) {
    if ((shared_only && !array.shared) || (chunk.statistics() && !array.whole_model)) continue;
    array.values += positions_.has_value() ? positions_->at(chunk.offset()) : chunk.offset();
    arrays.push_back(array);
  }
  return arrays;
}

absl::Status StateArrays::Pack(Snapshot& snapshot) const {
  const Plan::Chunk& chunk = plan_->chunks(snapshot.chunk());
  for (const Array& array : In(chunk, /*shared_only=*/true)) {
    std::string& bytes = *snapshot.add_arrays();
    bytes.resize(chunk.size() * sizeof(float));
    RETURN_IF_ERROR(CopyToHost(*device_, bytes.data(), array.values, bytes.size()));
  }
  return absl::OkStatus();
}

absl::Status StateArrays::Unpack(const Snapshot& snapshot) const {
  const Plan::Chunk& chunk = plan_->chunks(snapshot.chunk());
  int index = 0;
  for (const Array& array : In(chunk, /*shared_only=*/true)) {
    const size_t size = chunk.size() * sizeof(float);
    if (index >= snapshot.arrays_size() || snapshot.arrays(index).size() != size) {
      return Invalid("the snapshot of chunk ", snapshot.chunk(), " lacks its ", array.name);
    }
    RETURN_IF_ERROR(CopyToDevice(*device_, array.values, snapshot.arrays(index++).data(), size));
  }
  return absl::OkStatus();
}

absl::Status StateArrays::Save(int rank, bool shared_too, CheckpointShare& share) const {
  for (const Plan::Chunk& chunk : plan_->chunks()) {
    for (const Array& array : In(chunk, /*shared_only=*/false)) {
      if (array.shared && !shared_too) continue;
      float* copy = share.Add(array.name, array.shared ? std::nullopt : std::optional(rank),
                              chunk.offset(), chunk.size());
      RETURN_IF_ERROR(CopyToHost(*device_, copy, array.values, chunk.size() * sizeof(float)));
    }
  }
  return absl::OkStatus();
}

absl::Status StateArrays::Load(const CheckpointReader& checkpoint, bool models_only,
                               std::optional<int> rank) const {
  std::vector<float> values;
  for (const Plan::Chunk& chunk : plan_->chunks()) {
    for (const Array& array : In(chunk, /*shared_only=*/!rank.has_value())) {
      if (models_only && !array.whole_model) continue;
      values.assign(chunk.size(), 0);
      if (chunk.statistics()) {
        RETURN_IF_ERROR(
            CopyToHost(*device_, values.data(), array.values, values.size() * sizeof(float)));
      }
      RETURN_IF_ERROR(checkpoint.Read(array.name, array.shared ? std::nullopt : rank,
                                      chunk.offset(), absl::MakeSpan(values)));
      RETURN_IF_ERROR(
          CopyToDevice(*device_, array.values, values.data(), values.size() * sizeof(float)));
    }
  }
  return absl::OkStatus();
}

}  // namespace tandem
