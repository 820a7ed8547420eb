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

StateArrays::Positions PositionsOf(const Plan& plan, int rank) {
  StateArrays::Positions positions;
  int64_t next = 0;
  for (const Plan::Chunk& chunk : plan.chunks()) {
    if (chunk.owner() == rank || chunk.statistics())
      positions[chunk.offset()] = std::exchange(next, next + chunk.size());
  }
  return positions;
}

}  // namespace

ShardedState::ShardedState(const Job& job, Plan plan, int rank, Model& model, Device* device,
                           Collectives::Ends ends)
    : plan_(std::move(plan)),
      rank_(rank),
      parts_(job.accumulation()),
      own_parameters_(OwnParameters(plan_, rank)),
      statistics_(ValueCount(plan_.layout()) - ParameterCount(plan_.layout())),
      positions_(PositionsOf(plan_, rank)),
      arena_(device),
      token_(arena_.New<float>(2)),
      weights_(arena_.New<float>(own_parameters_ + statistics_)),
      gradient_(arena_.New<float>(own_parameters_)),
      working_statistics_(arena_.New<float>(statistics_)),
      lanes_(arena_.New<float>(ops::kNormLanes)),
      optimizer_(job.optimizer(), own_parameters_, arena_),
      collectives_(rank, plan_.workers_size(), std::move(ends)),
      view_(job, &plan_, rank, TraceModel(model),
            {&positions_, weights_, gradient_, working_statistics_}, &collectives_, arena_) {}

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

absl::Status ShardedState::SitOutStep() {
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

void ShardedState::Apply(double job_step, int64_t total_steps) {
  optimizer_.Step(weights_, gradient_, job_step, total_steps, sum_of_squares_);
  arena_.device().Run(ops::Scale{weights_ + own_parameters_, working_statistics_, 1, statistics_});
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

absl::Status ShardedState::ReadChunks(absl::FunctionRef<void(int, absl::Span<const float>)> take) {
  for (int i = 0; i < plan_.chunks_size(); ++i) {
    const Plan::Chunk& chunk = plan_.chunks(i);
    if (chunk.owner() != rank_) continue;
    ASSIGN_OR_RETURN(const auto values,
                     view_.staging().Fetch(weights_ + positions_.at(chunk.offset()), chunk.size()));
    take(i, values);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::map<int, std::vector<float>>> ShardedState::CopyChunks() {
  std::map<int, std::vector<float>> chunks;
  RETURN_IF_ERROR(ReadChunks([&](int index, absl::Span<const float> values) {
    chunks[index].assign(values.begin(), values.end());
  }));
  return chunks;
}

absl::StatusOr<uint64_t> ShardedState::HashChunks() {
  uint64_t hash = 0;
  RETURN_IF_ERROR(ReadChunks([&](int index, absl::Span<const float> values) {
    hash += HashParameters(plan_.chunks(index).offset(), values);
  }));
  return hash;
}

// The arrays are those of any other BSP job, so a checkpoint can move between the two.
StateArrays ShardedState::Arrays(StateArrays::Positions positions) {
  return {&plan_,
          &arena_.device(),
          {{"model", weights_, true, true},
           {"first_moment", optimizer_.moments()[0], true, false},
           {"second_moment", optimizer_.moments()[1], true, false}},
          std::move(positions)};
}

absl::Status ShardedState::Save(CheckpointShare& share) {
  StateArrays::Positions own = positions_;
  for (const Plan::Chunk& chunk : plan_.chunks()) {
    if (chunk.owner() != rank_) own.erase(chunk.offset());
  }
  return Arrays(std::move(own)).Save(rank_, /*shared_too=*/true, share);
}

absl::Status ShardedState::Restore(const CheckpointReader& checkpoint, bool with_moments) {
  return Arrays(positions_).Load(checkpoint, /*models_only=*/!with_moments, std::nullopt);
}

}  // namespace tandem
