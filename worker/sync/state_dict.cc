#include "worker/sync/state_dict.h"

#include <algorithm>
#include <optional>

#include "common/base/status.h"
#include "common/layout/layout.h"
#include "kernels/transfer.h"

namespace tandem {

void StateDict::Add(Array array) {
  if (array.values != nullptr) arrays_.push_back(array);
}

void StateDict::AddOptimizer(Optimizer& optimizer, Scope scope) {
  Add({"first_moment", optimizer.moments()[0], scope});
  Add({"second_moment", optimizer.moments()[1], scope});
  updates_ = optimizer.updates();
  updates_scope_ = scope;
}

const StateDict::Array& StateDict::Find(std::string_view name) const {
  return arrays_.at(std::ranges::find(arrays_, name, &Array::name) - arrays_.begin());
}

float* StateDict::Locate(const Array& array, const Plan::Chunk& chunk) const {
  if (chunk.statistics() && !array.is_model) return nullptr;
  if (array.scope != Scope::kPartitioned) return array.values + chunk.offset();
  const auto position = positions_.find(chunk.offset());
  return position == positions_.end() ? nullptr : array.values + position->second;
}

absl::Status StateDict::Pack(Snapshot& snapshot) const {
  snapshot.mutable_progress()->set_optimizer_updates(SharedUpdates());
  const Plan::Chunk& chunk = plan_->chunks(snapshot.chunk());
  for (const Array& array : arrays_) {
    const float* values = Locate(array, chunk);
    if (values == nullptr || array.scope != Scope::kReplicated) continue;
    std::string& bytes = *snapshot.add_arrays();
    bytes.resize(chunk.size() * sizeof(float));
    RETURN_IF_ERROR(CopyToHost(*device_, bytes.data(), values, bytes.size()));
  }
  return absl::OkStatus();
}

absl::Status StateDict::Unpack(const Snapshot& snapshot) {
  *updates_ = snapshot.progress().optimizer_updates();
  const Plan::Chunk& chunk = plan_->chunks(snapshot.chunk());
  const size_t size = chunk.size() * sizeof(float);
  int index = 0;
  for (const Array& array : arrays_) {
    float* values = Locate(array, chunk);
    if (values == nullptr || array.scope != Scope::kReplicated) continue;
    if (index >= snapshot.arrays_size() ||
        (!snapshot.arrays(index).empty() && snapshot.arrays(index).size() != size))
      return Invalid("the snapshot of chunk ", snapshot.chunk(), " lacks its ", array.name);
    if (const std::string& bytes = snapshot.arrays(index++); !bytes.empty())
      RETURN_IF_ERROR(CopyToDevice(*device_, values, bytes.data(), size));
  }
  return absl::OkStatus();
}

absl::Status StateDict::Save(CheckpointShare& share) const {
  Manifest& manifest = share.manifest;
  manifest.mutable_workers(0)->set_optimizer_updates(*updates_);
  manifest.mutable_workers(0)->set_guest_own_bytes(std::ssize(opaque_->own));
  share.AddBytes(kGuestOwnState, rank_, opaque_->own);
  if (manifest.has_progress()) {
    manifest.mutable_progress()->set_optimizer_updates(SharedUpdates());
    manifest.mutable_progress()->set_guest_state_bytes(std::ssize(opaque_->shared));
    manifest.set_guest_optimizer_bytes(std::ssize(opaque_->optimizer));
    share.AddBytes(kGuestState, std::nullopt, opaque_->shared);
    share.AddBytes(kGuestOptimizerState, std::nullopt, opaque_->optimizer);
  }
  for (const Plan::Chunk& chunk : plan_->chunks()) {
    for (const Array& array : arrays_) {
      const float* values = Locate(array, chunk);
      if (values == nullptr || IsCopy(array, chunk) ||
          (array.scope == Scope::kReplicated && !manifest.has_progress()))
        continue;
      float* copy = share.Add(
          array.name, array.scope == Scope::kPerWorker ? std::optional(rank_) : std::nullopt,
          chunk.offset(), chunk.size());
      RETURN_IF_ERROR(CopyToHost(*device_, copy, values, chunk.size() * sizeof(float)));
    }
  }
  return absl::OkStatus();
}

absl::Status StateDict::Load(const ResumePoint& point) {
  const CheckpointReader& checkpoint = *point.checkpoint;
  const Manifest& manifest = checkpoint.manifest();
  *opaque_ = {};
  ASSIGN_OR_RETURN(opaque_->shared, checkpoint.ReadBytes(kGuestState, std::nullopt,
                                                         manifest.progress().guest_state_bytes()));
  ASSIGN_OR_RETURN(opaque_->optimizer, checkpoint.ReadBytes(kGuestOptimizerState, std::nullopt,
                                                            manifest.guest_optimizer_bytes()));
  *updates_ = point.has_state ? manifest.progress().optimizer_updates() : 0;
  std::optional<int> own_rank;
  if (const std::optional<Manifest::Worker>& own = point.own) {
    own_rank = own->rank();
    *updates_ = own->optimizer_updates();
    ASSIGN_OR_RETURN(opaque_->own,
                     checkpoint.ReadBytes(kGuestOwnState, own_rank, own->guest_own_bytes()));
  }

  std::vector<float> loaded;
  for (const Plan::Chunk& chunk : plan_->chunks()) {
    const size_t size = chunk.size() * sizeof(float);
    for (const Array& array : arrays_) {
      float* values = Locate(array, chunk);
      const bool own = array.scope == Scope::kPerWorker;
      if (values == nullptr || (own && !own_rank.has_value()) ||
          (!point.has_state && !array.is_model))
        continue;
      loaded.assign(chunk.size(), 0);
      if (chunk.statistics()) RETURN_IF_ERROR(CopyToHost(*device_, loaded.data(), values, size));
      RETURN_IF_ERROR(checkpoint.Read(array.name, own ? own_rank : std::nullopt, chunk.offset(),
                                      absl::MakeSpan(loaded)));
      RETURN_IF_ERROR(CopyToDevice(*device_, values, loaded.data(), size));
    }
  }
  return absl::OkStatus();
}

absl::Status StateDict::ReadModel(std::string_view name,
                                  absl::FunctionRef<void(int, std::vector<float>)> take) const {
  const Array& model = Find(name);
  for (int index = 0; index < plan_->chunks_size(); ++index) {
    const Plan::Chunk& chunk = plan_->chunks(index);
    if (IsCopy(model, chunk)) continue;
    std::vector<float> values(chunk.size());
    RETURN_IF_ERROR(
        CopyToHost(*device_, values.data(), Locate(model, chunk), values.size() * sizeof(float)));
    take(index, std::move(values));
  }
  return absl::OkStatus();
}

absl::Status StateDict::Hash(EvalPartial& eval_partial) const {
  uint64_t hash = 0;
  RETURN_IF_ERROR(ReadModel(kModel, [&](int index, const std::vector<float>& values) {
    hash += HashParameters(plan_->chunks(index).offset(), values);
  }));
  Find(kModel).scope == Scope::kPartitioned ? eval_partial.set_shard_hash(hash)
                                            : eval_partial.set_replica_hash(hash);
  return absl::OkStatus();
}

}  // namespace tandem
