#include "worker/learner/learner.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/placement/plan.h"
#include "worker/device/prepare_device.h"
#include "worker/learner/memory_plan.h"
#include "worker/models/zoo.h"
#include "worker/sync/dense/dense_sync.h"
#include "worker/sync/sharded/sharded_state.h"
#include "worker/sync/table/table_client.h"

namespace tandem {
namespace {

// Workers with the same data take turns at the batches of one order.
Sequence TrainingSequence(const Job& job, int rank, Turn turn, int64_t position) {
  const uint64_t seed = SeedFor(job, Draw::kExampleOrder);
  if (job.data().partitioned())
    return {.rows = RowsAtOnce(job), .first = position, .seed = ops::SubSeed(seed, rank)};
  return {.rows = RowsAtOnce(job),
          .first = position,
          .seed = seed,
          .run = job.accumulation(),
          .gap = int64_t{turn.of - 1} * job.batch_size()};
}

absl::Status NotFinite(const char* what, int64_t step) {
  return absl::OutOfRangeError(
      absl::StrCat(what, " is NaN or infinite at step ", step, "; try a lower learning rate"));
}

}  // namespace

Learner::Learner(const Job& job, int rank, const JobData& data, std::unique_ptr<Arena> arena,
                 std::unique_ptr<Model> model)
    : job_(job),
      rank_(rank),
      mean_labels_(data.train->mean_labels()),
      arena_(std::move(arena)),
      model_(std::move(model)),
      init_(data.init),
      dropout_seed_(ops::SubSeed(SeedFor(job, Draw::kDropout), rank)),
      pass_state_(arena_->New<ops::PassState>(1)),
      train_(data.train, data.shape, {RowsAtOnce(job)},
             {RowSource::Use::kTraining, layout().table().width(), Staleness(job)}, *arena_),
      train_scores_(data.schema, data.shape, RowsAtOnce(job), *arena_),
      test_(NewEvaluation(job, data, model_.get(), *arena_)) {
  Deal({rank % job.workers(), job.workers()}, 0);
}

// Workers may hear of a new plan at different counts. Starting at a whole step of all of them keeps
// their batches apart all the same.
void Learner::Deal(Turn turn, int64_t job_examples) {
  const int64_t step = int64_t{turn.of} * job_.batch_size();
  Restart(turn,
          job_.data().partitioned()
              ? std::max(job_examples / job_.workers(), train_.feed().position())
              : ops::DivideUp(job_examples, step) * step + int64_t{turn.index} * job_.batch_size());
}

void Learner::Restart(Turn turn, int64_t position) {
  train_.Restart(TrainingSequence(job_, rank_, turn, position));
  RestartTest(turn);
}

void Learner::RestartTest(Turn share) {
  test_share_ = share;
  test_->Restart(share);
}

void Learner::UseRows(RowSource* source) {
  train_.SetSource(source);
  test_->SetSource(source);
}

absl::StatusOr<std::unique_ptr<Learner>> Learner::Create(const Job& job, int rank,
                                                         const JobData& data, Device* device) {
  const ModelConfig config = data.model.value_or(job.model());
  ASSIGN_OR_RETURN(const ops::DType type,
                   PrepareDevice(*device, config, data.shape, job.precision()));
  auto arena = std::make_unique<Arena>(device);
  Activations activations{*arena, RowsAtOnce(job), type};
  if (data.init != nullptr) activations.frozen_type = FrozenTypeOf(*data.init);
  ASSIGN_OR_RETURN(activations.recompute, ChooseRecomputation(job, data, activations));
  ASSIGN_OR_RETURN(std::unique_ptr<Model> model, NewModel(config, data.shape, activations));
  std::unique_ptr<Learner> learner(
      new Learner(job, rank, data, std::move(arena), std::move(model)));
  RETURN_IF_ERROR(WithMemoryAdvice(job, learner->arena_->status()));
  // With frozen weights, `init` holds those and no parameter.
  if (const FrozenWeights& frozen = learner->model_->frozen(); !frozen.values.empty())
    RETURN_IF_ERROR(LoadFrozenWeights(frozen, *std::exchange(learner->init_, nullptr), *device));
  if (job.plan().sharded()) {
    // A file that does not fit is bad input, and is best found before the job has a plan.
    RETURN_IF_ERROR(
        learner->LoadInit([](int64_t, absl::Span<const float>) { return absl::OkStatus(); }));
  } else {
    learner->whole_state_ = std::make_unique<WholeState>(job, *learner->model_, device);
    RETURN_IF_ERROR(WithMemoryAdvice(job, learner->UseState(learner->whole_state_.get())));
  }
  return learner;
}

absl::StatusOr<Syncs> Learner::Attach(const SyncContext& context) {
  rounds_ = context.rounds;
  // Workers that share their data have equal weights, since each one's loss is over the same count.
  if (job_.data().partitioned())
    context.rounds->options().example_weight = mean_labels_.value_or(1);
  if (const std::optional<ResumePoint>& resume = context.resume;
      resume.has_value() && resume->own.has_value()) {
    steps_ = resume->own->steps();
    const Turn turn = TurnOf(rounds_->plan(), rank_);
    // The places of workers that leased their batches are not a stride apart.
    const Progress& progress = resume->checkpoint->manifest().progress();
    progress.counted_batches().empty() ? Restart(turn, resume->own->data_position())
                                       : Deal(turn, progress.examples());
  }
  absl::StatusOr<Syncs> syncs =
      whole_state_ != nullptr ? AttachWhole(context) : AttachSharded(context);
  RETURN_IF_ERROR(WithMemoryAdvice(job_, syncs.status()));
  return syncs;
}

absl::StatusOr<Syncs> Learner::AttachWhole(const SyncContext& context) {
  context.state->AddOptimizer(whole_state_->optimizer(), job_.sync().has_bsp()
                                                             ? StateDict::Scope::kReplicated
                                                             : StateDict::Scope::kPerWorker);
  Syncs syncs;
  UseRows(TableClient::AddTo(syncs, context));
  // A step that needs another sync's frames cannot start in the middle of a push.
  ASSIGN_OR_RETURN(auto dense,
                   DenseSync::Create(context, &device(), whole_state_->weights(),
                                     whole_state_->gradient(), /*overlaps_step=*/syncs.empty()));
  syncs.push_back(std::move(dense));
  return syncs;
}

absl::StatusOr<Syncs> Learner::AttachSharded(const SyncContext& context) {
  auto sharded = std::make_unique<ShardedState>(context, *model_, &device());
  RETURN_IF_ERROR(UseState(sharded.get()));
  if (context.resume.has_value()) RETURN_IF_ERROR(context.state->Load(*context.resume));
  Syncs syncs;
  syncs.push_back(std::move(sharded));
  return syncs;
}

absl::StatusOr<TrainStep::Readiness> Learner::Prepare(const RoundClient& rounds) {
  if (rounds.Next() == Action::kEvaluate) {
    // A test that waits for rows is left unfinished when the job goes on without its result.
    const int64_t round = rounds.progress().rounds();
    const bool is_new = std::exchange(tested_round_, round) != round && train_.has_rows();
    if (const Turn share = rounds.eval_share().value_or(test_share_);
        share != test_share_ || is_new)
      RestartTest(share);
  }
  if (rounds.Next() != Action::kComputeGradient) return Readiness::kReady;
  // A table's rows are asked for ahead of the step, so the feed must be at its batch by now.
  if (train_.has_rows()) SeekBatch(rounds.NextBatch());
  ASSIGN_OR_RETURN(const bool ready, Ready());
  return ready ? Readiness::kReady : Readiness::kAwaitsFrames;
}

absl::Status Learner::UseState(ModelState* state) {
  RETURN_IF_ERROR(state->status());
  state_ = state;
  const WeightSink sink = std::bind_front(&ModelState::Write, state);
  RETURN_IF_ERROR(DrawWeights(layout(), SeedFor(job_, Draw::kFirstValues), sink));
  RETURN_IF_ERROR(LoadInit(sink));
  init_.reset();
  return absl::OkStatus();
}

absl::Status Learner::LoadInit(const WeightSink& sink) const {
  if (init_ == nullptr) return absl::OkStatus();
  const std::vector<std::string> skip(job_.init_skip().begin(), job_.init_skip().end());
  return LoadWeights(layout(), *init_, skip, sink);
}

void Learner::SeekBatch(std::optional<int64_t> leased) {
  if (leased.has_value() && *leased * job_.batch_size() != train_.feed().position())
    train_.Restart(TrainingSequence(job_, rank_, Turn(), *leased * job_.batch_size()));
}

absl::Status Learner::ComputeGradient(double job_step) {
  if (rounds_ != nullptr) SeekBatch(rounds_->batch());
  uint64_t passes = ++steps_ * job_.accumulation();
  RETURN_IF_ERROR(state_->Step([&](ParameterView& view) -> absl::Status {
    ASSIGN_OR_RETURN(const Batch batch, train_.Next());
    RETURN_IF_ERROR(view.BeginPass());
    device().Run(ops::SetPassState{
        pass_state_, {ops::SubSeed(dropout_seed_, passes++), static_cast<uint32_t>(steps_)}});
    Pass pass{device(), view, /*training=*/true, pass_state_};
    device().BeginGraph();
    model_->Forward(pass, batch.input, [&](const Outputs& outputs) {
      train_scores_.Score(outputs, batch, pass_state_);
    });
    model_->Backward(pass);
    device().EndGraph();
    return absl::OkStatus();
  }));
  return train_.PushGradient(job_step);
}

double Learner::ShareOfPeakRate(double job_step, int64_t total_steps) const {
  const OptimizerConfig& config = job_.optimizer();
  return job_step < static_cast<double>(config.warmup_steps())
             ? 1
             : LearningRate(config, job_step, total_steps) / config.learning_rate();
}

absl::StatusOr<std::optional<double>> Learner::TakeLoss() {
  ASSIGN_OR_RETURN(const LossTracker::Totals totals, train_scores_.Take());
  if (totals.count == 0) return std::nullopt;
  if (!std::isfinite(totals.loss))
    return NotFinite("the loss", totals.first_bad_step != 0 ? totals.first_bad_step : steps_);
  return totals.loss / static_cast<double>(totals.count);
}

absl::StatusOr<std::optional<EvalPartial>> Learner::Evaluate(const float* weights) {
  std::optional<EvalPartial> eval_partial;
  RETURN_IF_ERROR(state_->Test(weights, test_->passes(), [&](ParameterView& view) -> absl::Status {
    ASSIGN_OR_RETURN(eval_partial, test_->Run(view));
    return absl::OkStatus();
  }));
  if (eval_partial.has_value() && !std::isfinite(eval_partial->loss_sum()))
    return NotFinite("the test loss", steps_);
  return eval_partial;
}

}  // namespace tandem
