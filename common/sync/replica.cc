#include "common/sync/replica.h"

#include <cstring>
#include <string>

#include "common/base/status.h"
#include "common/sync/layout.h"
#include "common/sync/plan.h"

namespace tandem {
namespace {

Codec For(const Plan::Chunk& chunk, const Codec& codec) {
  return chunk.statistics() ? Codec::Raw() : codec;
}

}  // namespace

Replica::Replica(const Job& job, const Plan* plan, int rank, ModelBuffers model, Arena& arena)
    : plan_(plan),
      policy_(Policy::From(job.sync())),
      push_codec_(Codec::ForPush(job, ParameterCount(plan->layout()))),
      pull_codec_(Codec::ForPull(job, ParameterCount(plan->layout()))),
      push_seed_(ops::SubSeed(SeedFor(job, Draw::kPush), rank)),
      values_(ValueCount(plan->layout())),
      device_(&arena.device()),
      model_(model),
      published_(policy_.pushes_gradients ? model.weights : arena.New<float>(values_)),
      residual_(policy_.pushes_gradients && push_codec_.lossless() ? nullptr
                                                                   : arena.New<float>(values_)),
      non_finite_(arena, 1) {
  for (const Plan::Chunk& chunk : plan->chunks()) {
    pushes_.emplace_back(arena, For(chunk, push_codec_).Bytes(chunk.size()));
    replies_.emplace_back(arena, For(chunk, pull_codec_).Bytes(chunk.size()));
  }
}

void Replica::Start() { device_->Run(ops::Scale{published_, model_.weights, 1, values_}); }

absl::StatusOr<bool> Replica::UpdateIsFinite() {
  device_->Run(ops::FlagNonFinite{policy_.pushes_gradients ? model_.gradient : model_.weights,
                                  values_, non_finite_.device()});
  non_finite_.Download();
  RETURN_IF_ERROR(non_finite_.Wait());
  return *non_finite_.host() == 0;
}

void Replica::QueueEncode(int index, uint64_t seed) {
  const int64_t offset = plan_->chunks(index).offset();
  const int64_t n = plan_->chunks(index).size();
  uint8_t* bytes = pushes_[index].device();
  if (plan_->chunks(index).statistics()) {
    device_->Run(ops::Scale{reinterpret_cast<float*>(bytes), model_.weights + offset, 1, n});
    pushes_[index].Download();
    return;
  }
  if (policy_.pushes_gradients) {
    float* update = model_.gradient + offset;
    if (residual_ != nullptr) {
      device_->Run(ops::AddScaled{residual_ + offset, residual_ + offset, update, 1, n});
      update = residual_ + offset;
    }
    device_->Run(push_codec_.Encode(update, n, seed, bytes));
    pushes_[index].Download();
    return;
  }
  // The last merge left weights = published + keep * residual + the steps since the last push, so
  // those steps need no buffer of their own.
  float* weights = model_.weights + offset;
  float* residual = residual_ + offset;
  const float* published = published_ + offset;
  device_->Run(ops::AddDifference{residual, 1 - policy_.keep, weights, published, n});
  device_->Run(push_codec_.Encode(residual, n, seed, bytes));
  pushes_[index].Download();
  device_->Run(ops::AddScaled{weights, published, residual, policy_.keep, n});
  if (compensated_) device_->Run(push_codec_.DecodeAdd(bytes, n, policy_.compensation, weights));
}

absl::Status Replica::Encode(int64_t round, absl::FunctionRef<void(int, absl::Cord)> send) {
  compensated_ = policy_.compensation > 0;
  // A GPU works through all the chunks while the host sends them. The CPU sends each as it is done.
  const int chunks = plan_->chunks_size();
  const int ahead = device_->SharesHostMemory() ? 0 : chunks;
  for (int queued = 0, sent = 0; sent < chunks; ++sent) {
    for (; queued < chunks && queued <= sent + ahead; ++queued) {
      QueueEncode(queued, ops::SubSeed(ops::SubSeed(push_seed_, round), queued));
    }
    Mirror<uint8_t>& push = pushes_[sent];
    RETURN_IF_ERROR(push.Wait());
    send(sent, absl::Cord(std::string(reinterpret_cast<const char*>(push.host()), push.bytes())));
  }
  return absl::OkStatus();
}

absl::Status Replica::Accept(int chunk, const absl::Cord& payload) {
  Mirror<uint8_t>& reply = replies_[chunk];
  RETURN_IF_ERROR(reply.Wait());
  if (payload.size() == reply.bytes()) {
    uint8_t* next = reply.host();
    for (const std::string_view piece : payload.Chunks()) {
      std::memcpy(next, piece.data(), piece.size());
      next += piece.size();
    }
  }
  // A wrong size is refused before anything is read.
  RETURN_IF_ERROR(For(plan_->chunks(chunk), pull_codec_)
                      .Validate({reply.host(), payload.size()}, plan_->chunks(chunk).size()));
  reply.Upload();
  return absl::OkStatus();
}

void Replica::Merge() {
  for (int index = 0; index < plan_->chunks_size(); ++index) {
    const int64_t offset = plan_->chunks(index).offset();
    const int64_t n = plan_->chunks(index).size();
    const uint8_t* reply = replies_[index].device();
    if (plan_->chunks(index).statistics()) {
      device_->Run(ops::Scale{published_ + offset, reinterpret_cast<const float*>(reply), 1, n});
    } else if (policy_.pushes_gradients) {
      device_->Run(ops::Fill{model_.gradient + offset, n, 0});
      device_->Run(pull_codec_.DecodeAdd(reply, n, 1, model_.gradient + offset));
    } else {
      device_->Run(pull_codec_.DecodeAdd(reply, n, 1, published_ + offset));
      device_->Run(pull_codec_.DecodeAdd(reply, n, 1, model_.weights + offset));
      if (compensated_) {
        device_->Run(push_codec_.DecodeAdd(pushes_[index].device(), n, -policy_.compensation,
                                           model_.weights + offset));
      }
    }
    replies_[index].Release();
  }
  compensated_ = false;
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
  return absl::OkStatus();
}

}  // namespace tandem
