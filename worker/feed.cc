#include "worker/feed.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"
#include "worker/data/order.h"

namespace tandem {

// The values start on a cache line.
Feed::Feed(std::shared_ptr<const Dataset> dataset, DataShape shape, Sequence sequence, Arena& arena)
    : dataset_(std::move(dataset)),
      shape_(shape),
      sequence_(sequence),
      values_at_(ops::DivideUp<int64_t>(sequence.rows, 16) * 16),
      offsets_at_(int64_t{sequence.rows} * shape.labels()),
      indices_at_(offsets_at_ + sequence.rows + 1),
      buffers_{NewBuffers(arena), NewBuffers(arena)},
      thread_(&Feed::Serve, this) {}

Feed::~Feed() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

Feed::Buffers Feed::NewBuffers(Arena& arena) const {
  const bool sparse = shape_.input == DataShape::Input::kSparse;
  const int64_t entries = sequence_.rows * (sparse ? dataset_->most_entries() : shape_.features);
  return {{arena, values_at_ + (shape_.input == DataShape::Input::kTokens ? 0 : entries)},
          {arena, indices_at_ + (shape_.input == DataShape::Input::kDense ? 0 : entries)}};
}

absl::Status Feed::Request() {
  Buffers& buffers = buffers_[taken_ % 2];
  buffers.floats.Release();
  buffers.integers.Release();
  RETURN_IF_ERROR(buffers.floats.Wait());
  RETURN_IF_ERROR(buffers.integers.Wait());
  {
    const std::scoped_lock lock(mutex_);
    requested_ = taken_ + 1;
  }
  changed_.notify_all();
  return absl::OkStatus();
}

void Feed::Restart(Sequence sequence) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return filled_ == requested_; });
  sequence_ = sequence;
  taken_ = requested_ = filled_ = 0;
}

absl::StatusOr<Batch> Feed::Next() {
  if (taken_ == 0) RETURN_IF_ERROR(Request());
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return filled_ == requested_; });
    RETURN_IF_ERROR(status_);
  }
  Buffers& buffers = buffers_[taken_++ % 2];
  buffers.floats.Upload();
  buffers.integers.Upload();
  RETURN_IF_ERROR(Request());

  const int32_t* integers = buffers.integers.device();
  const int32_t* offsets =
      shape_.input == DataShape::Input::kSparse ? integers + offsets_at_ : nullptr;
  return Batch{{buffers.rows, buffers.floats.device() + values_at_, integers + indices_at_, offsets,
                shape_.labels()},
               integers,
               buffers.floats.device()};
}

void Feed::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || filled_ < requested_; });
    if (stopping_) return;
    lock.unlock();
    const absl::Status status = Fill(filled_, buffers_[filled_ % 2]);
    lock.lock();
    status_.Update(status);
    ++filled_;
    changed_.notify_all();
  }
}

absl::Status Feed::Fill(int64_t batch, Buffers& buffers) {
  const std::optional<uint64_t>& seed = sequence_.seed;
  const int64_t first =
      sequence_.PositionOf(seed.has_value() ? batch : batch % sequence_.BatchesInPass());
  buffers.rows = seed.has_value()
                     ? sequence_.rows
                     : static_cast<int>(std::min<int64_t>(sequence_.rows, sequence_.end - first));
  int32_t* labels = buffers.integers.host();
  int32_t* const all_indices = labels + indices_at_;
  int32_t* offsets = labels + offsets_at_;
  int32_t* indices = all_indices;
  float* values = buffers.floats.host() + values_at_;
  for (int row = 0; row < buffers.rows; ++row) {
    const int64_t at = first + row;
    RETURN_IF_ERROR(seed.has_value() ? dataset_->Read(ExampleAt(at, dataset_->size(), *seed),
                                                      ops::SubSeed(~*seed, at), example_)
                                     : dataset_->Read(at, std::nullopt, example_));
    if (shape_.input == DataShape::Input::kTokens) {
      labels = std::copy(example_.indices.begin() + 1, example_.indices.end(), labels);
      example_.indices.pop_back();
    } else {
      *labels++ = example_.label;
      buffers.floats.host()[row] = example_.target;
    }
    values = std::ranges::copy(example_.values, values).out;
    indices = std::ranges::copy(example_.indices, indices).out;
    if (!std::in_range<int32_t>(indices - all_indices))
      return Invalid("a batch has over 2^31 entries; lower batch_size");
    offsets[row + 1] = static_cast<int32_t>(indices - all_indices);
  }
  return absl::OkStatus();
}

}  // namespace tandem
