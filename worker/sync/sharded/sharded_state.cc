#include "worker/sync/sharded/sharded_state.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/layout/layout.h"

namespace tandem {
namespace {

static_assert(ops::kNormLanes <= kChunkAlignment, "the staging must have room for the lanes");

int64_t OwnParameters(const Plan& plan, int rank) {
  int64_t count = 0;
  for (const Plan::Chunk& chunk : plan.chunks()) {
    if (chunk.owner() == rank && !chunk.statistics()) count += chunk.size();
  }
  return count;
}

StateDict::Positions PositionsOf(const Plan& plan, int rank) {
  StateDict::Positions positions;
  int64_t next = 0;
  for (const Plan::Chunk& chunk : plan.chunks()) {
    if (chunk.owner() == rank || chunk.statistics())
      positions[chunk.offset()] = std::exchange(next, next + chunk.size());
  }
  return positions;
}

}  // namespace

ShardedState::ShardedState(const SyncContext& context, Model& model, Device* device)
    : rounds_(context.rounds),
      plan_(rounds_->plan()),
      rank_(rounds_->rank()),
      parts_(rounds_->job().accumulation()),
      own_parameters_(OwnParameters(plan_, rank_)),
      statistics_(ValueCount(plan_.layout()) - ParameterCount(plan_.layout())),
      positions_(PositionsOf(plan_, rank_)),
      arena_(device),
      weights_(arena_.New<float>(own_parameters_ + statistics_)),
      gradient_(arena_.New<float>(own_parameters_)),
      working_statistics_(arena_.New<float>(statistics_)),
      lanes_(arena_.New<float>(ops::kNormLanes)),
      optimizer_(rounds_->job(), model.layout(), model.type(), arena_, this),
      collectives_(
          rank_, plan_.workers_size(),
          {std::bind_front(context.send, StreamId{Channel::kPieces, rank_}), context.await_frames}),
      view_(rounds_->job(), &plan_, rank_, TraceModel(model),
            {&positions_, weights_, gradient_, working_statistics_}, &collectives_, arena_) {
  // The arrays are those of any other BSP job, so a checkpoint can move between the two.
  context.state->SetPartition(positions_);
  context.state->Add(
      {StateDict::kModel, weights_, StateDict::Scope::kPartitioned, /*is_model=*/true});
  context.state->AddOptimizer(optimizer_, StateDict::Scope::kPartitioned);
}

absl::Status ShardedState::Write(int64_t offset, absl::Span<const float> values) {
  for (const Plan::Chunk& chunk : plan_.chunks()) {
    const int64_t from = std::max(offset, chunk.offset());
    const int64_t to = std::min(offset + std::ssize(values), chunk.offset() + chunk.size());
    if (from >= to || !positions_.contains(chunk.offset())) continue;
    RETURN_IF_ERROR(CopyToDevice(arena_.device(),
                                 weights_ + positions_.at(chunk.offset()) + (from - chunk.offset()),
                                 &values[from - offset], (to - from) * sizeof(float)));
  }
  return absl::OkStatus();
}

absl::Status ShardedState::Step(Work pass) {
  return RunStep(/*own=*/true, [&] { return pass(view_); });
}

absl::Status ShardedState::Perform(Action action) {
  if (action != Action::kPush || rounds_->push().samples > 0) return absl::OkStatus();
  return RunStep(/*own=*/false, [this] { return view_.SitOutPass(); });
}

absl::Status ShardedState::RunStep(bool own, absl::FunctionRef<absl::Status()> pass) {
  Device& device = arena_.device();
  device.Run(ops::Fill{gradient_, own_parameters_, 0});
  device.Run(ops::Scale{working_statistics_, weights_ + own_parameters_, 1, statistics_});
  view_.SetTraining(true);
  for (int part = 0; part < parts_; ++part) RETURN_IF_ERROR(pass());
  RETURN_IF_ERROR(view_.AwaitSums());

  Note note;
  note.set_model_request(model_request_);
  device.Run(ops::SumSquares{gradient_, own_parameters_, lanes_});
  ASSIGN_OR_RETURN(const auto lanes, view_.staging().Fetch(lanes_, ops::kNormLanes));
  note.set_sum_of_squares(std::accumulate(lanes.begin(), lanes.end(), 0.0));
  if (own && statistics_ > 0) {
    note.mutable_statistics()->Resize(static_cast<int>(statistics_), 0);
    RETURN_IF_ERROR(CopyToHost(device, note.mutable_statistics()->mutable_data(),
                               working_statistics_, statistics_ * sizeof(float)));
  }
  ASSIGN_OR_RETURN(const std::vector<Note> notes, collectives_.Share(note));
  return Settle(notes);
}

absl::Status ShardedState::Settle(const std::vector<Note>& notes) {
  sum_of_squares_ = 0;
  agreed_request_ = model_request_;
  const auto whole = [this](const Note& note) { return note.statistics_size() == statistics_; };
  const auto count = static_cast<float>(std::ranges::count_if(notes, whole));
  std::vector<float> mean(statistics_);
  for (const Note& note : notes) {
    sum_of_squares_ += note.sum_of_squares();
    if (note.model_request() != model_request_) agreed_request_ = 0;
    for (int i = 0; whole(note) && i < statistics_; ++i) mean[i] += note.statistics(i) / count;
  }
  if (mean.empty()) return absl::OkStatus();
  return CopyToDevice(arena_.device(), working_statistics_, mean.data(),
                      mean.size() * sizeof(float));
}

std::vector<ParameterShard::Range> ShardedState::OwnRanges() const {
  std::vector<Range> ranges;
  for (const Plan::Chunk& chunk : plan_.chunks()) {
    if (chunk.owner() == rank_ && !chunk.statistics())
      ranges.push_back({chunk.offset(), chunk.size()});
  }
  return ranges;
}

absl::Status ShardedState::Apply(double job_step, int64_t total_steps) {
  arena_.device().Run(ops::Scale{weights_ + own_parameters_, working_statistics_, 1, statistics_});
  return optimizer_.Step(weights_, gradient_, job_step, total_steps);
}

absl::Status ShardedState::Test(const float* /*global_weights*/, int64_t passes, Work test) {
  Note note;
  note.set_batches(passes);
  ASSIGN_OR_RETURN(const std::vector<Note> notes, collectives_.Share(note));
  arena_.device().Run(ops::Scale{working_statistics_, weights_ + own_parameters_, 1, statistics_});
  view_.SetTraining(false);
  RETURN_IF_ERROR(test(view_));
  const int64_t most = std::ranges::max_element(notes, {}, &Note::batches)->batches();
  for (; passes < most; ++passes) RETURN_IF_ERROR(view_.SitOutPass());
  return view_.status();
}

bool ShardedState::MayCopyModel(uint64_t request) {
  model_request_ = request;
  return rounds_->done() || agreed_request_ == request;
}

absl::Status ShardedState::Receive(StreamId /*stream*/, const OwnerFrame& frame) {
  collectives_.Receive(frame);
  return absl::OkStatus();
}

std::string ShardedState::WaitingFor(Action /*next*/) const {
  const std::optional<int> root = collectives_.awaited();
  if (!root.has_value()) return "";
  return *root == rank_ ? "the other workers' gradients"
                        : "a part of the model from " + DescribeOwner(plan_, *root);
}

}  // namespace tandem
