// Brings a data set's examples to the device, batch by batch. A thread of its own prepares the next
// batches while the caller computes on this one. One thread calls it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/transfer.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"

namespace tandem {

// On the device.
struct Batch {
  Input input;
  // For each row or token: its class, or for regression its number.
  const int32_t* labels;
  const float* targets;
  // How many of them have a label, and how many do in an average batch of as many rows.
  int64_t labelled;
  float usually_labelled;
};

// With a seed, batches are positions from `first` on of the endless order that it gives. With none,
// they are the examples from `first` to `end` as they are, over and over.
struct Sequence {
  int rows;
  int64_t first = 0;
  int64_t end = 0;
  std::optional<uint64_t> seed;
  // A seeded sequence takes `run` batches in a row, and then leaves `gap` positions to others.
  int run = 1;
  int64_t gap = 0;

  int64_t PositionOf(int64_t batch) const { return first + batch * rows + batch / run * gap; }
  int64_t BatchesInPass() const { return ops::DivideUp<int64_t>(end - first, rows); }
};

class Feed {
 public:
  // Takes its buffers from `arena`, whose status the caller checks. Keys can be had that many
  // batches `ahead`.
  Feed(std::shared_ptr<const Dataset> dataset, DataShape shape, Sequence sequence, Arena& arena,
       int ahead = 0);
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  ~Feed();

  const Sequence& sequence() const { return sequence_; }

  // Goes on with another sequence of as many rows.
  void Restart(Sequence sequence);
  // Where the next batch of a seeded sequence starts.
  int64_t position() const { return sequence_.PositionOf(taken_); }

  // Ops may use the batch if they are queued before the next call.
  absl::StatusOr<Batch> Next();
  int64_t taken() const { return taken_; }

  // For a model with a table: the distinct keys of the batch that comes that many after the next,
  // and the most that any can have.
  absl::StatusOr<absl::Span<const uint64_t>> Keys(int ahead);
  int64_t most_keys() const { return entries_; }

 private:
  // The labels come first in both, and then the offsets of sparse rows, their indices, and the
  // three arrays of their Uses or the tokens' positions.
  struct Buffers {
    Mirror<float> floats;
    Mirror<int32_t> integers;
    int rows = 0;
    std::vector<uint64_t> keys;
    int64_t labelled = 0;
    // Whether any row holds several documents.
    bool packed = false;
  };

  std::vector<Buffers> NewBuffers(Arena& arena, int count) const;
  Buffers& BuffersOf(int64_t batch) { return buffers_[batch % buffers_.size()]; }
  // Has the thread fill all the buffers but those of the last batch taken, and waits for one.
  absl::Status Request();
  absl::Status Await(int64_t batch);
  void Serve();
  absl::Status Fill(int64_t batch, Buffers& buffers);
  void Transpose(Buffers& buffers) const;
  // How many bags a batch has, and where their offsets start. Their values follow the entries'.
  int64_t bags() const { return shape_.bags ? int64_t{sequence_.rows} * shape_.features : 0; }
  int64_t bags_at() const { return uses_at_ + 3 * entries_ + 2; }
  void MarkBags(Buffers& buffers);

  const std::shared_ptr<const Dataset> dataset_;
  const DataShape shape_;
  Sequence sequence_;
  // The most in a batch.
  const int64_t entries_;
  // Where each part starts.
  const int64_t values_at_;
  const int64_t offsets_at_;
  const int64_t indices_at_;
  const int64_t uses_at_;
  std::vector<Buffers> buffers_;
  int64_t taken_ = 0;

  // The thread's own.
  Example example_;
  absl::flat_hash_map<uint64_t, int32_t> places_;
  std::vector<int32_t> bag_of_entry_;

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t requested_ = 0;
  int64_t filled_ = 0;
  bool stopping_ = false;
  absl::Status status_;
  std::thread thread_;
};

}  // namespace tandem
