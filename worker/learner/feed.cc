#include "worker/learner/feed.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/status.h"
#include "worker/data/order.h"

namespace tandem {

// The values start on a cache line.
Feed::Feed(std::shared_ptr<const Dataset> dataset, DataShape shape, Sequence sequence, Arena& arena,
           int ahead)
    : dataset_(std::move(dataset)),
      shape_(shape),
      sequence_(sequence),
      entries_(sequence.rows * (shape.sparse() ? dataset_->most_entries() : shape.features)),
      values_at_(ops::DivideUp<int64_t>(sequence.rows, 16) * 16),
      offsets_at_(int64_t{sequence.rows} * shape.labels()),
      indices_at_(offsets_at_ + int64_t{sequence.rows} * shape.candidates + 1),
      uses_at_(indices_at_ + (shape.input == DataShape::Input::kDense ? 0 : entries_)),
      buffers_(NewBuffers(arena, ahead + 2)),
      thread_(&Feed::Serve, this) {}

Feed::~Feed() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

std::vector<Feed::Buffers> Feed::NewBuffers(Arena& arena, int count) const {
  const int64_t last_part = shape_.input == DataShape::Input::kKeys     ? 3 * entries_ + 3 + bags()
                            : shape_.input == DataShape::Input::kTokens ? entries_
                                                                        : 0;
  std::vector<Buffers> buffers;
  for (int i = 0; i < count; ++i) {
    buffers.push_back(
        {{arena, values_at_ + (shape_.input == DataShape::Input::kTokens ? 0 : entries_ + bags()),
          Stream::kInput},
         {arena, uses_at_ + last_part, Stream::kInput}});
  }
  return buffers;
}

absl::Status Feed::Request() {
  const int64_t end = taken_ + std::ssize(buffers_) - 1;
  for (int64_t batch = requested_; batch < end; ++batch) {
    Buffers& buffers = BuffersOf(batch);
    buffers.floats.Release();
    buffers.integers.Release();
    RETURN_IF_ERROR(buffers.floats.Wait());
    RETURN_IF_ERROR(buffers.integers.Wait());
  }
  {
    const std::scoped_lock lock(mutex_);
    requested_ = end;
  }
  changed_.notify_all();
  return absl::OkStatus();
}

absl::Status Feed::Await(int64_t batch) {
  if (requested_ == 0) RETURN_IF_ERROR(Request());
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return filled_ > batch; });
  return status_;
}

absl::StatusOr<absl::Span<const uint64_t>> Feed::Keys(int ahead) {
  RETURN_IF_ERROR(Await(taken_ + ahead));
  return BuffersOf(taken_ + ahead).keys;
}

void Feed::Restart(Sequence sequence) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return filled_ == requested_; });
  sequence_ = sequence;
  taken_ = requested_ = filled_ = 0;
}

absl::StatusOr<Batch> Feed::Next() {
  RETURN_IF_ERROR(Await(taken_));
  Buffers& buffers = BuffersOf(taken_++);
  buffers.floats.Upload();
  buffers.integers.Upload();
  RETURN_IF_ERROR(Request());

  const int32_t* integers = buffers.integers.device();
  Input input{buffers.rows, buffers.floats.device() + values_at_, integers + indices_at_,
              shape_.sparse() ? integers + offsets_at_ : nullptr, shape_.labels()};
  if (shape_.input == DataShape::Input::kKeys) {
    input.table_rows = static_cast<int>(buffers.keys.size());
    input.uses = {integers + uses_at_ + 2 * entries_, integers + uses_at_,
                  integers + uses_at_ + entries_};
  }
  if (shape_.bags) {
    input.bag_offsets = integers + bags_at();
    input.bag_values = input.values + entries_;
  }
  if (buffers.packed) input.positions = integers + uses_at_;
  return Batch{
      input, integers, buffers.floats.device(), buffers.labelled,
      static_cast<float>(buffers.rows * dataset_->mean_labels().value_or(shape_.labels()))};
}

void Feed::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || filled_ < requested_; });
    if (stopping_) return;
    lock.unlock();
    const absl::Status status = Fill(filled_, BuffersOf(filled_));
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
  int32_t* positions = labels + uses_at_;
  buffers.packed = false;
  buffers.keys.clear();
  // Unlike clear(), this keeps the memory.
  places_.erase(places_.begin(), places_.end());
  for (int row = 0; row < buffers.rows; ++row) {
    const int64_t at = first + row;
    RETURN_IF_ERROR(seed.has_value() ? dataset_->Read(ExampleAt(at, dataset_->size(), *seed),
                                                      ops::SubSeed(~*seed, at), example_)
                                     : dataset_->Read(at, std::nullopt, example_));
    if (shape_.input == DataShape::Input::kTokens) {
      labels = std::ranges::copy(example_.labels, labels).out;
      positions = std::ranges::copy(example_.positions, positions).out;
      buffers.packed = buffers.packed || std::ranges::count(example_.positions, 0) > 1;
    } else {
      *labels++ = example_.label;
      buffers.floats.host()[row] = example_.target;
    }
    values = std::ranges::copy(example_.values, values).out;
    indices = std::ranges::copy(example_.indices, indices).out;
    for (const uint64_t key : example_.keys) {
      const auto [place, fresh] = places_.try_emplace(key, buffers.keys.size());
      if (fresh) buffers.keys.push_back(key);
      *indices++ = place->second;
    }
    if (!std::in_range<int32_t>(indices - all_indices))
      return Invalid("a batch has over 2^31 entries; lower batch_size");
    const int32_t start = *offsets;
    const auto run = static_cast<int32_t>(indices - all_indices - start) / shape_.candidates;
    for (int candidate = 1; candidate <= shape_.candidates; ++candidate)
      *++offsets = start + candidate * run;
  }
  buffers.labelled = labels - buffers.integers.host();
  if (shape_.input == DataShape::Input::kTokens)
    buffers.labelled -= std::count(buffers.integers.host(), labels, ops::kNoLabel);
  if (shape_.input == DataShape::Input::kKeys) Transpose(buffers);
  if (shape_.bags) MarkBags(buffers);
  return absl::OkStatus();
}

// Each of a row's features has at least one key, whose top 12 bits are its column.
void Feed::MarkBags(Buffers& buffers) {
  int32_t* integers = buffers.integers.host();
  const int32_t* offsets = integers + offsets_at_;
  const auto column = [&](int32_t entry) {
    return buffers.keys[integers[indices_at_ + entry]] >> 52;
  };
  float* values = buffers.floats.host() + values_at_;
  bag_of_entry_.resize(offsets[buffers.rows]);
  int32_t bag = -1;
  for (int row = 0; row < buffers.rows; ++row) {
    for (int32_t entry = offsets[row]; entry < offsets[row + 1]; ++entry) {
      if (entry == offsets[row] || column(entry) != column(entry - 1)) {
        integers[bags_at() + ++bag] = entry;
        values[entries_ + bag] = values[entry];
      }
      bag_of_entry_[entry] = bag;
    }
  }
  integers[bags_at() + bag + 1] = offsets[buffers.rows];
  for (int32_t& used : absl::MakeSpan(integers + uses_at_, bag_of_entry_.size()))
    used = bag_of_entry_[used];
}

// A counting sort. The count of row r goes to starts[r + 2], so that starts[r + 1] is where its
// next use belongs, and in the end where the next row's uses begin.
void Feed::Transpose(Buffers& buffers) const {
  const int32_t* offsets = buffers.integers.host() + offsets_at_;
  const int32_t* indices = buffers.integers.host() + indices_at_;
  int32_t* entries = buffers.integers.host() + uses_at_;
  int32_t* examples = entries + entries_;
  const absl::Span<int32_t> starts(examples + entries_, buffers.keys.size() + 2);
  // Each candidate is an example to the model.
  const int32_t runs = buffers.rows * shape_.candidates;
  std::ranges::fill(starts, 0);
  for (int32_t entry = 0; entry < offsets[runs]; ++entry) ++starts[indices[entry] + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int32_t example = 0; example < runs; ++example) {
    for (int32_t entry = offsets[example]; entry < offsets[example + 1]; ++entry) {
      const int32_t use = starts[indices[entry] + 1]++;
      entries[use] = entry;
      examples[use] = example;
    }
  }
}

}  // namespace tandem
