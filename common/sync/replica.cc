#include "common/sync/replica.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "common/sync/layout.h"
#include "common/sync/plan.h"

namespace tandem {

Replica::Replica(const Job& job, const Plan* plan, int rank, ModelBuffers model, Arena& arena)
    : plan_(plan),
      policy_(Policy::From(job)),
      push_codec_(Codec::ForPush(job, ParameterCount(plan->layout()))),
      pull_codec_(Codec::ForPull(job, ParameterCount(plan->layout()))),
      push_seed_(ops::SubSeed(SeedFor(job, Draw::kPush), rank)),
      values_(ValueCount(plan->layout())),
      device_(&arena.device()),
      coder_(device_),
      model_(model),
      published_(policy_.pushes_gradients ? model.weights : arena.New<float>(values_)),
      residual_(policy_.pushes_gradients && push_codec_.lossless() ? nullptr
                                                                   : arena.New<float>(values_)),
      non_finite_(arena, 1) {
  std::vector<std::pair<int64_t, int64_t>> sizes;
  for (int round = 0; round < Fragments(*plan); ++round) {
    Begin(round, 0);
    sizes.resize(std::max(sizes.size(), chunks_.size()));
    for (int place = 0; place < std::ssize(chunks_); ++place) {
      const Plan::Chunk& chunk = ChunkAt(place);
      sizes[place] = {
          std::max(sizes[place].first, push_codec_.For(chunk.statistics()).MostBytes(chunk.size())),
          std::max(sizes[place].second,
                   pull_codec_.For(chunk.statistics()).MostBytes(chunk.size()))};
    }
  }
  for (const auto& [push, reply] : sizes) slots_.push_back({{arena, push}, {arena, reply}});
}

void Replica::Start() { device_->Run(ops::Scale{published_, model_.weights, 1, values_}); }

void Replica::FollowPublished() {
  device_->Run(ops::Scale{model_.weights, published_, 1, values_});
}

void Replica::Begin(int64_t round, int kept, bool whole) {
  whole_ = whole;
  round_ = round;
  kept_ = kept;
  chunks_ = ChunksOfRound(*plan_, round);
}

absl::StatusOr<bool> Replica::UpdateIsFinite() {
  const float* update = policy_.pushes_gradients ? model_.gradient : model_.weights;
  // Chunk 0, and then the fragment's, which lie end to end.
  device_->Run(ops::FlagNonFinite{update, ChunkAt(0).size(), non_finite_.device()});
  if (chunks_.size() > 1) {
    const Plan::Chunk& last = plan_->chunks(chunks_.back());
    const int64_t first = ChunkAt(1).offset();
    device_->Run(ops::FlagNonFinite{update + first, last.offset() + last.size() - first,
                                    non_finite_.device()});
  }
  non_finite_.Download();
  RETURN_IF_ERROR(non_finite_.Wait());
  return *non_finite_.host() == 0;
}

void Replica::QueueEncode(int place) {
  const int64_t offset = ChunkAt(place).offset();
  const int64_t n = ChunkAt(place).size();
  const uint64_t seed = ops::SubSeed(ops::SubSeed(push_seed_, round_), chunks_[place]);
  const Codec codec = push_codec_.Keeping(kept_);
  Mirror<uint8_t>& push = slots_[place].push;
  uint8_t* bytes = push.device();
  if (ChunkAt(place).statistics()) {
    device_->Run(ops::Scale{reinterpret_cast<float*>(bytes), model_.weights + offset, 1, n});
    push.Download(n * sizeof(float));
    return;
  }
  if (policy_.pushes_gradients) {
    float* update = model_.gradient + offset;
    if (residual_ != nullptr) {
      device_->Run(ops::AddScaled{residual_ + offset, residual_ + offset, update, 1, n});
      update = residual_ + offset;
    }
    coder_.Encode(codec, update, n, seed, bytes);
    push.Download(codec.Bytes(n));
    return;
  }
  // The last merge left weights = published + keep * residual + the steps since the last push, so
  // those steps need no buffer of their own.
  float* weights = model_.weights + offset;
  float* residual = residual_ + offset;
  const float* published = published_ + offset;
  device_->Run(ops::AddDifference{residual, 1 - policy_.keep, weights, published, n});
  coder_.Encode(codec, residual, n, seed, bytes);
  push.Download(codec.Bytes(n));
  device_->Run(ops::AddScaled{weights, published, residual, policy_.keep, n});
  if (policy_.compensation > 0) coder_.DecodeAdd(codec, bytes, n, policy_.compensation, weights);
}

absl::StatusOr<absl::Cord> Replica::TakeWhole(int place) {
  const int64_t offset = ChunkAt(place).offset();
  const int64_t n = ChunkAt(place).size();
  float* weights = model_.weights + offset;
  float* residual = residual_ + offset;
  const bool statistics = ChunkAt(place).statistics();
  if (!statistics)
    device_->Run(ops::AddDifference{residual, 1 - policy_.keep, weights, published_ + offset, n});
  std::string bytes(n * sizeof(float), '\0');
  RETURN_IF_ERROR(
      CopyToHost(*device_, bytes.data(), statistics ? weights : residual, bytes.size()));
  device_->Run(ops::Fill{residual, n, 0});
  device_->Run(ops::Scale{weights, published_ + offset, 1, n});
  return absl::Cord(std::move(bytes));
}

absl::Status Replica::Encode(absl::FunctionRef<bool(int)> has_steps,
                             absl::FunctionRef<void(int, const absl::Cord&)> send) {
  const auto count = static_cast<int>(chunks_.size());
  if (whole_) {
    for (int place = 0; place < count; ++place) {
      slots_[place].pushed = false;
      ASSIGN_OR_RETURN(const absl::Cord payload,
                       has_steps(place) ? TakeWhole(place) : absl::Cord());
      send(place, payload);
    }
    return absl::OkStatus();
  }
  // A GPU works through all the chunks while the host sends them. The CPU sends each as it is done.
  const int ahead = device_->SharesHostMemory() ? 0 : count;
  for (int queued = 0, sent = 0; sent < count; ++sent) {
    for (; queued < count && queued <= sent + ahead; ++queued) {
      slots_[queued].pushed = has_steps(queued);
      if (slots_[queued].pushed) QueueEncode(queued);
    }
    Mirror<uint8_t>& push = slots_[sent].push;
    RETURN_IF_ERROR(push.Wait());
    RETURN_IF_ERROR(coder_.status());
    const Codec codec = push_codec_.For(ChunkAt(sent).statistics()).Keeping(kept_);
    const int n = slots_[sent].pushed ? ChunkAt(sent).size() : 0;
    send(sent, codec.ToPayload(
                   std::string(reinterpret_cast<const char*>(push.host()), codec.Bytes(n)), n));
  }
  return absl::OkStatus();
}

absl::Status Replica::Accept(int place, int kept, const absl::Cord& payload) {
  const Plan::Chunk& chunk = ChunkAt(place);
  Slot& slot = slots_[place];
  // Statistics stay as they are after a round with no samples.
  slot.reply_empty = chunk.statistics() && payload.empty();
  if (slot.reply_empty) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      absl::Cord bytes,
      pull_codec_.For(chunk.statistics()).Keeping(kept).FromPayload(payload, chunk.size()));
  RETURN_IF_ERROR(slot.reply.Wait());
  std::memcpy(slot.reply.host(), BytesOf(bytes), bytes.size());
  slot.reply.Upload(bytes.size());
  slot.reply_kept = kept;
  return absl::OkStatus();
}

void Replica::Merge() {
  for (int place = 0; place < std::ssize(chunks_); ++place) {
    const int64_t offset = ChunkAt(place).offset();
    const int64_t n = ChunkAt(place).size();
    Slot& slot = slots_[place];
    if (slot.reply_empty) continue;
    const Codec codec = pull_codec_.Keeping(slot.reply_kept);
    const uint8_t* reply = slot.reply.device();
    if (ChunkAt(place).statistics()) {
      device_->Run(ops::Scale{published_ + offset, reinterpret_cast<const float*>(reply), 1, n});
    } else if (policy_.pushes_gradients) {
      device_->Run(ops::Fill{model_.gradient + offset, n, 0});
      coder_.DecodeAdd(codec, reply, n, 1, model_.gradient + offset);
    } else {
      coder_.DecodeAdd(codec, reply, n, 1, published_ + offset);
      coder_.DecodeAdd(codec, reply, n, 1, model_.weights + offset);
      if (slot.pushed && policy_.compensation > 0) {
        coder_.DecodeAdd(push_codec_.Keeping(kept_), slot.push.device(), n, -policy_.compensation,
                         model_.weights + offset);
      }
    }
    slot.reply.Release();
  }
}

absl::Status Replica::ReadPublished(
    absl::FunctionRef<void(const Plan::Chunk&, absl::Span<const float>)> take) {
  std::vector<float> values;
  for (const Plan::Chunk& chunk : plan_->chunks()) {
    values.resize(chunk.size());
    RETURN_IF_ERROR(CopyToHost(*device_, values.data(), published_ + chunk.offset(),
                               values.size() * sizeof(float)));
    take(chunk, values);
  }
  return coder_.status();
}

}  // namespace tandem
