#include "worker/sync/sharded/sharded_view.h"

#include <algorithm>
#include <utility>

#include "common/aggregate/reducer.h"
#include "common/layout/layout.h"

namespace tandem {
namespace {

int64_t LargestChunk(const Plan& plan) {
  return std::max(kChunkAlignment,
                  std::ranges::max_element(plan.chunks(), {}, &Plan::Chunk::size)->size());
}

// How many values are gathered ahead of their use: enough to keep every owner's link busy, and
// little beside a worker's part. Gradients queue on the same links, so this holds them back too.
int64_t Lookahead(int64_t parameters) { return std::min<int64_t>(parameters / 12, 8 << 20); }

}  // namespace

ShardedView::ShardedView(const Job& job, const Plan* plan, int rank, GatherSchedule trip, Part part,
                         Collectives* collectives, Arena& arena)
    : plan_(plan),
      rank_(rank),
      parameters_(ParameterCount(plan->layout())),
      parts_(job.accumulation()),
      codec_(Codec::ForPull(job, plan->layout())),
      trip_(std::move(trip)),
      part_(part),
      collectives_(collectives),
      device_(&arena.device()),
      pool_(arena.New<float>(trip_.pool_size)),
      rounded_pool_(trip_.operand_type == ops::DType::kFp32
                        ? ops::Tensor()
                        : arena.NewTensor(trip_.operand_type, trip_.pool_size)),
      staging_(arena, LargestChunk(*plan), codec_) {
  int pieces = 0;
  for (const GatherSchedule::Unit& unit : trip_.units) {
    segments_.push_back(SegmentsOf(unit.offset, unit.size, pieces));
    pieces += static_cast<int>(segments_.back().size());
  }
}

std::vector<ShardedView::Segment> ShardedView::SegmentsOf(int64_t offset, int64_t size,
                                                          int first_index) const {
  std::vector<Segment> segments;
  auto chunk = std::ranges::upper_bound(plan_->chunks(), offset, {}, &Plan::Chunk::offset) - 1;
  for (int64_t done = 0; done < size; done += segments.back().piece.size(), ++chunk) {
    const int64_t in_chunk = offset + done - chunk->offset();
    Piece piece;
    piece.set_index(first_index++);
    piece.set_root(chunk->owner());
    piece.set_lane(chunk->lane());
    piece.set_size(static_cast<int>(std::min(size - done, chunk->size() - in_chunk)));
    segments.push_back(
        {piece, done,
         chunk->owner() == rank_ ? part_.positions->at(chunk->offset()) + in_chunk : 0});
  }
  return segments;
}

absl::Status ShardedView::Allgather(int64_t offset, int64_t size, float* values) {
  std::vector<Segment> segments = SegmentsOf(offset, size, 0);
  const int64_t turn = collectives_->NewTurns(1);
  for (Segment& segment : segments) {
    segment.piece.set_turn(turn);
    if (segment.piece.root() == rank_)
      RETURN_IF_ERROR(Send(segment.piece, values + segment.in_unit));
  }
  device_->Run(ops::Fill{values, size, 0});
  for (const Segment& segment : segments) {
    ASSIGN_OR_RETURN(const Piece piece, collectives_->AwaitGathered(segment.piece));
    RETURN_IF_ERROR(
        staging_.Add(codec_, piece.payload(), segment.piece.size(), 1, values + segment.in_unit));
  }
  return absl::OkStatus();
}

absl::Status ShardedView::Send(Piece piece, const float* values) {
  ASSIGN_OR_RETURN(const auto fetched, staging_.Fetch(values, piece.size()));
  piece.set_payload(RawPayload(fetched));
  collectives_->Gather(std::move(piece));
  return absl::OkStatus();
}

Piece ShardedView::NameOf(const Segment& segment, int visit) const {
  Piece piece = segment.piece;
  piece.set_turn(turn_ + visit);
  piece.set_exact(!training_);
  return piece;
}

absl::Status ShardedView::BeginPass() {
  turn_ = collectives_->NewTurns(visits());
  reads_ = 0;
  ahead_ = visited_ = offered_ = 0;
  done_.assign(trip_.units.size(), 0);
  return status_;
}

absl::Status ShardedView::Offer(int visit) {
  for (const Segment& segment : segments_[trip_.visits[visit].unit]) {
    if (segment.piece.root() == rank_)
      RETURN_IF_ERROR(Send(NameOf(segment, visit), part_.weights + segment.in_part));
  }
  return absl::OkStatus();
}

absl::Status ShardedView::NextVisit(bool wanted) {
  const int now = visited_++;
  const GatherSchedule::Visit& visit = trip_.visits[now];
  const int64_t size = trip_.units[visit.unit].size;
  for (ahead_ -= size;
       offered_ < visits() && (offered_ <= visited_ || ahead_ < Lookahead(parameters_));
       ++offered_) {
    RETURN_IF_ERROR(Offer(offered_));
    ahead_ += trip_.units[trip_.visits[offered_].unit].size;
  }
  float* values = pool_ + visit.place;
  if (wanted) device_->Run(ops::Fill{values, size, 0});
  for (const Segment& segment : segments_[visit.unit]) {
    ASSIGN_OR_RETURN(const Piece piece, collectives_->AwaitGathered(NameOf(segment, now)));
    if (!wanted) continue;
    RETURN_IF_ERROR(staging_.Add(codec_.For(!training_), piece.payload(), segment.piece.size(), 1,
                                 values + segment.in_unit));
  }
  if (wanted && rounded_pool_) device_->Run(ops::Cast{values, rounded_pool_ + visit.place, size});
  return TakeSums(/*all=*/false);
}

const float* ShardedView::Values(int tensor) {
  const int unit = trip_.unit_of[tensor];
  if (unit < 0) return Statistic(tensor);
  if (reads_ == trip_.reads.size() || trip_.reads[reads_].tensor != tensor) {
    status_.Update(absl::InternalError("the model has left the order of its dry run"));
    return pool_;
  }
  const int visit = trip_.reads[reads_++].visit;
  if (visit == visited_ && status_.ok()) status_ = NextVisit(/*wanted=*/true);
  return pool_ + trip_.visits[visit].place + (trip_.offsets[tensor] - trip_.units[unit].offset);
}

ops::ConstTensor ShardedView::Operand(int tensor) {
  const float* values = Values(tensor);
  return rounded_pool_ ? ops::ConstTensor(rounded_pool_ + (values - pool_)) : values;
}

float* ShardedView::Gradient(int tensor) {
  const GatherSchedule::Unit& unit = trip_.units[trip_.unit_of[tensor]];
  return pool_ + unit.gradient_place + (trip_.offsets[tensor] - unit.offset);
}

void ShardedView::GradientDone(int tensor) {
  const int unit = trip_.unit_of[tensor];
  if (++done_[unit] == trip_.units[unit].tensors && status_.ok())
    status_ = Scatter(unit, pool_ + trip_.units[unit].gradient_place);
}

absl::Status ShardedView::Scatter(int unit, const float* gradient) {
  for (const Segment& segment : segments_[unit]) {
    Piece piece = NameOf(segment, 0);
    if (piece.root() == rank_) due_.push_back({piece, segment.in_part});
    if (gradient != nullptr) {
      ASSIGN_OR_RETURN(const auto values, staging_.Fetch(gradient + segment.in_unit, piece.size()));
      if (!AreFinite(values))
        return absl::OutOfRangeError("the gradient is NaN or infinite; try a lower learning rate");
      piece.set_count(1);
      piece.set_payload(RawPayload(values));
    }
    collectives_->Scatter(std::move(piece));
  }
  return absl::OkStatus();
}

// In the order in which they fell due, so that timing cannot change the rounding.
absl::Status ShardedView::TakeSums(bool all) {
  for (; !due_.empty() && (all || collectives_->IsSummed(due_.front().name)); due_.pop_front()) {
    const DueSum& due = due_.front();
    ASSIGN_OR_RETURN(const Piece sum, collectives_->AwaitSummed(due.name));
    if (sum.count() == 0) continue;
    RETURN_IF_ERROR(staging_.Add(Codec::Raw(), sum.payload(), due.name.size(),
                                 1 / static_cast<float>(sum.count() * parts_),
                                 part_.gradient + due.in_part));
  }
  return absl::OkStatus();
}

absl::Status ShardedView::AwaitSums() {
  RETURN_IF_ERROR(status_);
  return TakeSums(/*all=*/true);
}

absl::Status ShardedView::SitOutPass() {
  RETURN_IF_ERROR(BeginPass());
  for (int unit = 0; training_ && unit < std::ssize(trip_.units); ++unit)
    RETURN_IF_ERROR(Scatter(unit, nullptr));
  while (visited_ < visits()) RETURN_IF_ERROR(NextVisit(/*wanted=*/false));
  return absl::OkStatus();
}

}  // namespace tandem
