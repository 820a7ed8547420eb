#include "worker/sync/dense/replica.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <string>
#include <utility>

#include "common/aggregate/direction_check.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "kernels/ops/ops.h"
#include "xxhash.h"

namespace tandem {
namespace {

// A GPU cuts a round into this many batches, so that the first are sent while the last are encoded.
// The statistics may add one. A batch of fewer chunks would not fill the GPU.
constexpr int kBatches = 6;
constexpr int kFewestChunksInBatch = 16;
// An update is measured in enough lanes to fill a GPU, or few enough for a processor's first cache.
constexpr int64_t kCpuLanes = kSketchLanes;
constexpr int64_t kGpuLanes = 32 * kCpuLanes;

}  // namespace

Replica::Replica(const Job& job, const Plan* plan, int rank, float* weights, float* gradient,
                 Arena& arena)
    : plan_(plan),
      policy_(Policy::From(job)),
      rule_(job, plan->layout()),
      push_codec_(Codec::ForPush(job, plan->layout())),
      pull_codec_(Codec::ForPull(job, plan->layout())),
      push_seed_(ops::SubSeed(SeedFor(job, Draw::kPush), rank)),
      values_(ValueCount(plan->layout())),
      device_(&arena.device()),
      coder_(device_),
      weights_(weights),
      gradient_(gradient),
      global_weights_(policy_.pushes_gradients ? weights : arena.New<float>(values_)),
      residual_(policy_.pushes_gradients && push_codec_.lossless() ? nullptr
                                                                   : arena.New<float>(values_)),
      non_finite_(arena, 1),
      lanes_(device_->SharesHostMemory() ? kCpuLanes : kGpuLanes),
      lane_sums_(arena, 2 * lanes_) {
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

void Replica::Start() { device_->Run(ops::Scale{global_weights_, weights_, 1, values_}); }

void Replica::FollowGlobalWeights() {
  device_->Run(ops::Scale{weights_, global_weights_, 1, values_});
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
  scaled_ = false;
  round_ = round;
  kept_ = kept;
  pushed_ = false;
  // Under BSP a closing round has no new gradient, only the residual.
  if (kept == Codec::kClosing && policy_.pushes_gradients)
    device_->Run(ops::Fill{gradient_, ParameterCount(plan_->layout()), 0});
  Pass(round);
}

void Replica::Pass(int64_t round) {
  chunks_ = ChunksOfRound(*plan_, round);
  const auto count = static_cast<int>(chunks_.size());
  const int most = device_->SharesHostMemory()
                       ? 1
                       : std::max(ops::DivideUp(count, kBatches), kFewestChunksInBatch);
  batches_.clear();
  exchanges_.clear();
  for (int place = 0; place < count; ++place) {
    if (place == 0 || place - batches_.back().first == most ||
        ChunkAt(place).statistics() != ChunkAt(place - 1).statistics()) {
      batches_.push_back({place, place});
    }
    ++batches_.back().end;
    exchanges_.push_back({static_cast<int>(batches_.size()) - 1});
  }
}

std::pair<int64_t, int64_t> Replica::ValuesOf(Range range) const {
  const int64_t offset = ChunkAt(range.first).offset();
  const Plan::Chunk& last = ChunkAt(range.end - 1);
  return {offset, last.offset() + last.size() - offset};
}

std::pair<int64_t, int64_t> Replica::ParametersOfRound() const {
  const auto [offset, n] = ValuesOf({0, static_cast<int>(chunks_.size())});
  return {offset, std::clamp<int64_t>(ParameterCount(plan_->layout()) - offset, 0, n)};
}

Codec Replica::PushCodecOf(int place) const {
  return push_codec_.For(ChunkAt(place).statistics())
      .Keeping(kept_)
      .InRound(round_ / Fragments(*plan_));
}

absl::StatusOr<bool> Replica::UpdateIsFinite(const std::optional<Measure>& measure) {
  const float* update = policy_.pushes_gradients ? gradient_ : weights_;
  const auto [offset, n] = ValuesOf({0, static_cast<int>(chunks_.size())});
  const int64_t known =
      measure.has_value() && std::isfinite(measure->norm) ? ParametersOfRound().second : 0;
  if (known == n) return true;
  device_->Run(ops::FlagNonFinite{update + offset + known, n - known, non_finite_.device()});
  non_finite_.Download();
  RETURN_IF_ERROR(non_finite_.Wait());
  return *non_finite_.host() == 0;
}

absl::StatusOr<Replica::Measure> Replica::MeasureUpdate() {
  const auto [offset, n] = ParametersOfRound();
  device_->Run(ops::SumDifferences{weights_ + offset, global_weights_ + offset, residual_ + offset,
                                   policy_.keep, n, lane_sums_.device(),
                                   lane_sums_.device() + lanes_, lanes_});
  lane_sums_.Download();
  RETURN_IF_ERROR(lane_sums_.Wait());
  const float* squares = lane_sums_.host() + lanes_;
  return Measure{std::sqrt(std::reduce(squares, squares + lanes_, 0.0)),
                 Sketch(absl::MakeConstSpan(lane_sums_.host(), std::min(lanes_, n)))};
}

// weights = scale * weights + (1 - scale) * (global_weights + keep * residual)
void Replica::ScaleUpdate(float scale) {
  scaled_ = true;
  const auto [offset, n] = ParametersOfRound();
  float* weights = weights_ + offset;
  device_->Run(ops::Scale{weights, weights, scale, n});
  device_->Run(ops::AddScaled{weights, weights, global_weights_ + offset, 1 - scale, n});
  device_->Run(ops::AddScaled{weights, weights, residual_ + offset, (1 - scale) * policy_.keep, n});
}

void Replica::QueueEncode(int batch) {
  const Range range = batches_[batch];
  const auto [offset, n] = ValuesOf(range);
  const Codec codec = PushCodecOf(range.first);
  Mirror<uint8_t>& push = slots_[batch].push;
  float* weights = weights_ + offset;
  int64_t size = 0;
  for (int place = range.first; place < range.end; ++place)
    exchanges_[place].push_at = std::exchange(size, size + codec.Bytes(ChunkAt(place).size()));
  if (ChunkAt(range.first).statistics()) {
    device_->Run(ops::Scale{reinterpret_cast<float*>(push.device()), weights, 1, n});
    return push.Download(size);
  }

  float* update = (residual_ != nullptr ? residual_ : gradient_) + offset;
  if (!policy_.pushes_gradients) {
    // The last merge left weights = global_weights + keep * residual + the steps since the last
    // push, so those steps need no buffer of their own.
    device_->Run(ops::TakeSteps{update, rule_.PushDecay(codec) - policy_.keep, weights,
                                global_weights_ + offset, policy_.keep, n});
  } else if (residual_ != nullptr) {
    device_->Run(ops::AddScaled{update, update, gradient_ + offset, 1, n});
  }
  push.Fork();
  coder_.Encode(codec, update, n, ops::SubSeed(push_seed_, round_), push.device(), offset,
                push.stream());
  push.DownloadForked(size);
  // With equal shares, the weights keep that share of the update however the codec splits it. The
  // next step then need not wait for the encoding.
  if (policy_.pushes_gradients || policy_.compensation == policy_.keep) return;
  push.Join();
  coder_.DecodeAdd(codec, push.device(), n, policy_.compensation - policy_.keep, weights);
}

absl::StatusOr<absl::Cord> Replica::TakeWhole(int place) {
  const int64_t offset = ChunkAt(place).offset();
  const int64_t n = ChunkAt(place).size();
  float* weights = weights_ + offset;
  float* residual = residual_ + offset;
  const bool statistics = ChunkAt(place).statistics();
  if (!statistics)
    device_->Run(
        ops::TakeSteps{residual, 1 - policy_.keep, weights, global_weights_ + offset, 0, n});
  std::string bytes(n * sizeof(float), '\0');
  RETURN_IF_ERROR(
      CopyToHost(*device_, bytes.data(), statistics ? weights : residual, bytes.size()));
  device_->Run(ops::Fill{residual, n, 0});
  device_->Run(ops::Scale{weights, global_weights_ + offset, 1, n});
  return statistics && scaled_ ? absl::Cord() : absl::Cord(std::move(bytes));
}

absl::Status Replica::Encode(bool has_steps, absl::FunctionRef<absl::Status()> while_encoding,
                             absl::FunctionRef<void(int, const absl::Cord&)> send) {
  if (whole_ || !has_steps) {
    for (int place = 0; place < std::ssize(chunks_); ++place) {
      ASSIGN_OR_RETURN(const absl::Cord payload, has_steps ? TakeWhole(place) : absl::Cord());
      send(chunks_[place], payload);
    }
    return absl::OkStatus();
  }

  pushed_ = true;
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
      int n = ChunkAt(place).size();
      const auto* bytes = reinterpret_cast<const char*>(push.host() + exchanges_[place].push_at);
      if (ChunkAt(place).statistics() &&
          (scaled_ || !NoteStatistics(chunks_[place], {bytes, n * sizeof(float)})))
        n = 0;
      send(chunks_[place], codec.ToPayload(std::string(bytes, codec.Bytes(n)), n));
    }
  }
  return absl::OkStatus();
}

absl::Status Replica::Accept(int index, int kept, const absl::Cord& payload) {
  const int place = index - chunks_[0];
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
  std::vector<absl::Cord> payloads;
  int64_t size = 0;
  for (Exchange& each : batch) {
    payloads.push_back(std::exchange(each.reply, std::nullopt).value_or(absl::Cord()));
    each.reply_at = std::exchange(size, size + payloads.back().size());
  }
  return UploadPayloads(payloads, slots_[exchange.batch].reply);
}

void Replica::MergeRun(Range run, int kept) {
  const auto [offset, n] = ValuesOf(run);
  const Codec codec = pull_codec_.Keeping(kept);
  const Exchange& first = exchanges_[run.first];
  const uint8_t* reply = slots_[first.batch].reply.device() + first.reply_at;
  if (ChunkAt(run.first).statistics()) {
    device_->Run(ops::Scale{global_weights_ + offset, reinterpret_cast<const float*>(reply), 1, n});
  } else if (policy_.pushes_gradients) {
    device_->Run(ops::Fill{gradient_ + offset, n, 0});
    coder_.DecodeAdd(codec, reply, n, 1, gradient_ + offset);
  } else {
    coder_.DecodeAdd(codec, reply, n, 1, global_weights_ + offset);
    coder_.DecodeAdd(codec, reply, n, 1, weights_ + offset);
  }
}

void Replica::Merge(bool counted) {
  const bool compensated = counted && std::exchange(pushed_, false) && policy_.compensation != 0;
  for (int batch = 0; batch < std::ssize(batches_); ++batch) {
    const Range range = batches_[batch];
    // After a fault, a batch's replies may differ in density.
    for (Range run{range.first, range.first}; run.first < range.end; run.first = run.end) {
      const std::optional<int> kept = exchanges_[run.first].reply_kept;
      while (run.end < range.end && exchanges_[run.end].reply_kept == kept) ++run.end;
      if (kept.has_value()) MergeRun(run, *kept);
    }
    slots_[batch].reply.Release();
    if (!compensated || ChunkAt(range.first).statistics()) continue;
    const auto [offset, n] = ValuesOf(range);
    coder_.DecodeAdd(PushCodecOf(range.first), slots_[batch].push.device(), n,
                     -policy_.compensation, weights_ + offset);
  }
}

}  // namespace tandem
