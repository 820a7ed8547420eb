#include "worker/learner/row_feed.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"

namespace tandem {

RowFeed::RowFeed(std::shared_ptr<const Dataset> dataset, DataShape shape, Sequence sequence,
                 Options options, Arena& arena)
    : options_(options),
      feed_(std::move(dataset), shape, sequence, arena, options.width > 0 ? options.ahead : 0) {
  if (options.width == 0) return;
  rows_.emplace(arena, feed_.most_keys() * options.width);
  if (options.use == RowSource::Use::kTraining)
    gradient_.emplace(arena, feed_.most_keys() * options.width);
}

void RowFeed::Restart(Sequence sequence) {
  feed_.Restart(sequence);
  if (std::exchange(asked_, 0) > 0) source_->Forget(options_.use);
}

absl::StatusOr<bool> RowFeed::Ready() {
  if (!rows_.has_value()) return true;
  int64_t wanted = options_.ahead + 1;
  // The next pass is of another model.
  if (const Sequence& sequence = feed_.sequence(); !sequence.seed.has_value())
    wanted = std::min(wanted, sequence.BatchesInPass() - feed_.taken() % sequence.BatchesInPass());
  for (; asked_ < wanted; ++asked_) {
    ASSIGN_OR_RETURN(const absl::Span<const uint64_t> keys, feed_.Keys(asked_));
    RETURN_IF_ERROR(source_->Pull(options_.use, keys));
  }
  return source_->Ready(options_.use);
}

absl::StatusOr<Batch> RowFeed::Next() {
  ASSIGN_OR_RETURN(Batch batch, feed_.Next());
  if (!rows_.has_value()) return batch;
  rows_->Release();
  RETURN_IF_ERROR(rows_->Wait());
  source_->Take(options_.use, rows_->host());
  --asked_;
  bytes_ = sizeof(float) * batch.input.table_rows * options_.width;
  rows_->Upload(bytes_);
  batch.input.table = rows_->device();
  if (gradient_.has_value()) batch.input.table_gradient = gradient_->device();
  return batch;
}

absl::Status RowFeed::PushGradient(double job_step) {
  if (!gradient_.has_value()) return absl::OkStatus();
  gradient_->Download(bytes_);
  RETURN_IF_ERROR(gradient_->Wait());
  return source_->Push(gradient_->host(), job_step);
}

}  // namespace tandem
