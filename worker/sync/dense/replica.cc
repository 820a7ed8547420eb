#include "worker/sync/dense/replica.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "kernels/ops/ops.h"
#include "xxhash.h"

namespace tandem {
namespace {

// A GPU cuts a round into this many batches, so that the first are sent while the last are encoded.
// Chunk 0 and the statistics may add one each. A batch of fewer chunks would not fill the GPU.
constexpr int kBatches = 6;
constexpr int kFewestChunksInBatch = 16;

}  // namespace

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
      global_weights_(policy_.pushes_gradients ? model.weights : arena.New<float>(values_)),
      residual_(policy_.pushes_gradients && push_codec_.lossless() ? nullptr
                                                                   : arena.New<float>(values_)),
      non_finite_(arena, 1) {
  std::vector<std::pair<int64_t, int64_t>> sizes;
  for (int round = 0; round < Fragments(*plan); ++round) {
    Begin(round, 0);
    sizes.resize(std::max(sizes.size(), batches_.size()));
    for (size_t batch = 0; batch < batches_.size(); ++batch) {
      int64_t push = 0;
      int64_t reply = 0;
      for (int place = batches_[batch].first; place < batches_[batch].end; ++place) {
        const Plan::Chunk& chunk = ChunkAt(place);
        push += push_codec_.For(chunk.statistics()).MostBytes(chunk.size());
        reply += pull_codec_.For(chunk.statistics()).MostBytes(chunk.size());
      }
      sizes[batch] = {std::max(sizes[batch].first, push), std::max(sizes[batch].second, reply)};
    }
  }
  for (const auto& [push, reply] : sizes) slots_.push_back({{arena, push}, {arena, reply}});
}

void Replica::Start() { device_->Run(ops::Scale{global_weights_, model_.weights, 1, values_}); }

void Replica::FollowGlobalWeights() {
  device_->Run(ops::Scale{model_.weights, global_weights_, 1, values_});
}

bool Replica::NoteStatistics(int chunk, std::string_view bytes) {
  const uint64_t hash = XXH3_64bits(bytes.data(), bytes.size());
  return std::exchange(statistics_hashes_[chunk], hash) != hash;
}

absl::Status Replica::HashStatistics() {
  for (int index = 0; index < plan_->chunks_size(); ++index) {
    const Plan::Chunk& chunk = plan_->chunks(index);
    if (!chunk.statistics()) continue;
    std::string bytes(chunk.size() * sizeof(float), '\0');
    RETURN_IF_ERROR(
        CopyToHost(*device_, bytes.data(), global_weights_ + chunk.offset(), bytes.size()));
    NoteStatistics(index, bytes);
  }
  return absl::OkStatus();
}

void Replica::Begin(int64_t round, int kept, bool whole) {
  whole_ = whole;
  round_ = round;
  kept_ = kept;
  chunks_ = ChunksOfRound(*plan_, round);
  const auto count = static_cast<int>(chunks_.size());
  const int most = device_->SharesHostMemory()
                       ? 1
                       : std::max(ops::DivideUp(count, kBatches), kFewestChunksInBatch);
  batches_.clear();
  exchanges_.clear();
  for (int place = 0; place < count; ++place) {
    if (place == 0 || place - batches_.back().first == most ||
        chunks_[place] != chunks_[place - 1] + 1 ||
        ChunkAt(place).statistics() != ChunkAt(place - 1).statistics()) {
      batches_.push_back({place, place});
    }
    ++batches_.back().end;
    exchanges_.push_back({static_cast<int>(batches_.size()) - 1});
  }
}

void Replica::ForEachRun(int batch, Kind kind,
                         absl::FunctionRef<void(int, int64_t, int64_t)> visit) const {
  for (int place = batches_[batch].first; place < batches_[batch].end;) {
    const int first = place;
    int64_t size = 0;
    for (; place < batches_[batch].end && kind(exchanges_[place]) == kind(exchanges_[first]);
         ++place)
      size += ChunkAt(place).size();
    if (kind(exchanges_[first]).has_value()) visit(first, ChunkAt(first).offset(), size);
  }
}

void Replica::ForEachPushedRun(int batch,
                               absl::FunctionRef<void(uint8_t*, int64_t, int64_t)> visit) const {
  ForEachRun(
      batch,
      [](const Exchange& exchange) { return exchange.pushed ? std::optional(0) : std::nullopt; },
      [&](int first, int64_t offset, int64_t n) {
        visit(slots_[batch].push.device() + exchanges_[first].push_at, offset, n);
      });
}

Codec Replica::PushCodecOf(int place) const {
  return push_codec_.For(ChunkAt(place).statistics()).Keeping(kept_);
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

void Replica::QueueEncode(int batch) {
  const Codec codec = PushCodecOf(batches_[batch].first);
  Mirror<uint8_t>& push = slots_[batch].push;
  int64_t size = 0;
  for (int place = batches_[batch].first; place < batches_[batch].end; ++place) {
    exchanges_[place].push_at = size;
    if (exchanges_[place].pushed) size += codec.Bytes(ChunkAt(place).size());
  }
  if (ChunkAt(batches_[batch].first).statistics()) {
    ForEachPushedRun(batch, [&](uint8_t* bytes, int64_t offset, int64_t n) {
      device_->Run(ops::Scale{reinterpret_cast<float*>(bytes), model_.weights + offset, 1, n});
    });
    return push.Download(size);
  }

  // With equal shares, the weights keep that share of the update however the codec splits it. The
  // next step then need not wait for the encoding.
  const bool equal_shares = policy_.keep == policy_.compensation;
  const auto reset_weights = [&](int64_t offset, int64_t n) {
    device_->Run(ops::AddScaled{model_.weights + offset, global_weights_ + offset,
                                residual_ + offset, policy_.keep, n});
  };
  ForEachPushedRun(batch, [&](uint8_t* /*bytes*/, int64_t offset, int64_t n) {
    if (!policy_.pushes_gradients) {
      // The last merge left weights = global_weights + keep * residual + the steps since the last
      // push, so those steps need no buffer of their own.
      device_->Run(ops::AddDifference{residual_ + offset, 1 - policy_.keep, model_.weights + offset,
                                      global_weights_ + offset, n});
      if (equal_shares) reset_weights(offset, n);
    } else if (residual_ != nullptr) {
      device_->Run(
          ops::AddScaled{residual_ + offset, residual_ + offset, model_.gradient + offset, 1, n});
    }
  });
  push.Fork();
  float* update = residual_ != nullptr ? residual_ : model_.gradient;
  ForEachPushedRun(batch, [&](uint8_t* bytes, int64_t offset, int64_t n) {
    coder_.Encode(codec, update + offset, n, ops::SubSeed(push_seed_, round_), bytes, offset,
                  push.stream());
  });
  push.DownloadForked(size);
  if (policy_.pushes_gradients || equal_shares) return;
  push.Join();
  ForEachPushedRun(batch, [&](uint8_t* bytes, int64_t offset, int64_t n) {
    reset_weights(offset, n);
    if (policy_.compensation > 0)
      coder_.DecodeAdd(codec, bytes, n, policy_.compensation, model_.weights + offset);
  });
}

absl::StatusOr<absl::Cord> Replica::TakeWhole(int place) {
  const int64_t offset = ChunkAt(place).offset();
  const int64_t n = ChunkAt(place).size();
  float* weights = model_.weights + offset;
  float* residual = residual_ + offset;
  const bool statistics = ChunkAt(place).statistics();
  if (!statistics)
    device_->Run(
        ops::AddDifference{residual, 1 - policy_.keep, weights, global_weights_ + offset, n});
  std::string bytes(n * sizeof(float), '\0');
  RETURN_IF_ERROR(
      CopyToHost(*device_, bytes.data(), statistics ? weights : residual, bytes.size()));
  device_->Run(ops::Fill{residual, n, 0});
  device_->Run(ops::Scale{weights, global_weights_ + offset, 1, n});
  return absl::Cord(std::move(bytes));
}

absl::Status Replica::Encode(absl::FunctionRef<bool(int)> has_steps,
                             absl::FunctionRef<absl::Status()> while_encoding,
                             absl::FunctionRef<void(int, const absl::Cord&)> send) {
  const auto count = static_cast<int>(chunks_.size());
  if (whole_) {
    for (int place = 0; place < count; ++place) {
      ASSIGN_OR_RETURN(const absl::Cord payload,
                       has_steps(place) ? TakeWhole(place) : absl::Cord());
      send(place, payload);
    }
    return absl::OkStatus();
  }
  for (int place = 0; place < count; ++place) exchanges_[place].pushed = has_steps(place);
  // A GPU works through all the batches while the host sends them. The CPU sends each as it is
  // done.
  const bool ahead = !device_->SharesHostMemory();
  if (ahead) {
    for (int batch = 0; batch < std::ssize(batches_); ++batch) QueueEncode(batch);
    RETURN_IF_ERROR(while_encoding());
  }
  for (int batch = 0; batch < std::ssize(batches_); ++batch) {
    if (!ahead) QueueEncode(batch);
    Mirror<uint8_t>& push = slots_[batch].push;
    RETURN_IF_ERROR(push.Wait());
    RETURN_IF_ERROR(coder_.status());
    for (int place = batches_[batch].first; place < batches_[batch].end; ++place) {
      const Codec codec = PushCodecOf(place);
      int n = exchanges_[place].pushed ? ChunkAt(place).size() : 0;
      const auto* bytes = reinterpret_cast<const char*>(push.host() + exchanges_[place].push_at);
      if (n > 0 && ChunkAt(place).statistics() &&
          !NoteStatistics(chunks_[place], {bytes, n * sizeof(float)}))
        n = 0;
      send(place, codec.ToPayload(std::string(bytes, codec.Bytes(n)), n));
    }
  }
  return absl::OkStatus();
}

absl::Status Replica::Accept(int place, int kept, const absl::Cord& payload) {
  const Plan::Chunk& chunk = ChunkAt(place);
  Exchange& exchange = exchanges_[place];
  // Statistics stay as they are after a round with no samples.
  const int n = chunk.statistics() && payload.empty() ? 0 : chunk.size();
  ASSIGN_OR_RETURN(exchange.reply,
                   pull_codec_.For(chunk.statistics()).Keeping(kept).FromPayload(payload, n));
  // Under BSP the weights are the global model, so the mean takes the place of what was pushed.
  if (n > 0 && chunk.statistics() && policy_.pushes_gradients)
    NoteStatistics(chunks_[place], exchange.reply->Flatten());
  exchange.reply_kept = n == 0 ? std::nullopt : std::optional(kept);

  const Range& range = batches_[exchange.batch];
  const std::span batch(exchanges_.begin() + range.first, exchanges_.begin() + range.end);
  if (!std::ranges::all_of(batch, [](const Exchange& each) { return each.reply.has_value(); }))
    return absl::OkStatus();
  Mirror<uint8_t>& reply = slots_[exchange.batch].reply;
  RETURN_IF_ERROR(reply.Wait());
  int64_t size = 0;
  for (Exchange& each : batch) {
    each.reply_at = std::exchange(size, size + each.reply->size());
    CopyBytes(*each.reply, reply.host() + each.reply_at);
  }
  reply.Upload(size);
  return absl::OkStatus();
}

void Replica::Merge() {
  for (int batch = 0; batch < std::ssize(batches_); ++batch) {
    const bool statistics = ChunkAt(batches_[batch].first).statistics();
    ForEachRun(
        batch, [](const Exchange& exchange) { return exchange.reply_kept; },
        [&](int first, int64_t offset, int64_t n) {
          const Codec codec = pull_codec_.Keeping(*exchanges_[first].reply_kept);
          const uint8_t* reply = slots_[batch].reply.device() + exchanges_[first].reply_at;
          if (statistics) {
            device_->Run(
                ops::Scale{global_weights_ + offset, reinterpret_cast<const float*>(reply), 1, n});
          } else if (policy_.pushes_gradients) {
            device_->Run(ops::Fill{model_.gradient + offset, n, 0});
            coder_.DecodeAdd(codec, reply, n, 1, model_.gradient + offset);
          } else {
            coder_.DecodeAdd(codec, reply, n, 1, global_weights_ + offset);
            coder_.DecodeAdd(codec, reply, n, 1, model_.weights + offset);
          }
        });
    slots_[batch].reply.Release();
    if (statistics || policy_.pushes_gradients || policy_.compensation == 0) continue;
    ForEachPushedRun(batch, [&](uint8_t* bytes, int64_t offset, int64_t n) {
      coder_.DecodeAdd(push_codec_.Keeping(kept_), bytes, n, -policy_.compensation,
                       model_.weights + offset);
    });
  }
  for (Exchange& exchange : exchanges_) exchange.reply.reset();
}

absl::Status Replica::ReadGlobalWeights(
    absl::FunctionRef<void(const Plan::Chunk&, absl::Span<const float>)> take) {
  std::vector<float> values;
  for (const Plan::Chunk& chunk : plan_->chunks()) {
    values.resize(chunk.size());
    RETURN_IF_ERROR(CopyToHost(*device_, values.data(), global_weights_ + chunk.offset(),
                               values.size() * sizeof(float)));
    take(chunk, values);
  }
  return coder_.status();
}

}  // namespace tandem
