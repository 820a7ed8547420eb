// A Feed whose batches come with their rows of the model's table. It asks for those some batches
// ahead, so that they travel while the caller computes. For a model with no table it is just the
// Feed. One thread calls it.
#pragma once

#include <memory>
#include <optional>

#include "worker/learner/feed.h"
#include "worker/sync/table/row_source.h"

namespace tandem {

class RowFeed {
 public:
  struct Options {
    RowSource::Use use;
    // Of a row; 0 for no table.
    int width;
    int ahead = 0;
  };

  // Takes its buffers from `arena`, whose status the caller checks.
  RowFeed(std::shared_ptr<const Dataset> dataset, DataShape shape, Sequence sequence,
          Options options, Arena& arena);

  // It must outlive all later calls.
  void SetSource(RowSource* source) { source_ = source; }
  const Feed& feed() const { return feed_; }
  bool has_rows() const { return rows_.has_value(); }
  void Restart(Sequence sequence);

  // Whether Next() may be called. It does not wait for rows.
  absl::StatusOr<bool> Ready();
  absl::StatusOr<Batch> Next();
  // Waits for the ops queued so far, and sends the gradient that they leave for the last batch's
  // rows.
  absl::Status PushGradient(double job_step);

 private:
  const Options options_;
  Feed feed_;
  RowSource* source_ = nullptr;
  // Batches whose rows have been asked for and not yet taken.
  int asked_ = 0;
  std::optional<Mirror<float>> rows_;
  std::optional<Mirror<float>> gradient_;
  size_t bytes_ = 0;
};

}  // namespace tandem
