#include "worker/train/trainer.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "common/aggregate/outer_rule.h"
#include "common/base/status.h"
#include "common/layout/layout.h"

namespace tandem {
namespace {

constexpr double kLongestWait = 0.02;
// A job halts at the end of a round. A period that keeps it waiting longer than this is cut short,
// at the price that the resumed job no longer equals an unbroken one bit for bit.
constexpr double kLongestPeriodAtHalt = 5;

std::optional<Span::Kind> KindOf(Action action) {
  switch (action) {
    case Action::kComputeGradient:
    case Action::kApplyGradient:
      return Span::COMPUTE;
    case Action::kPush:
    case Action::kReleasePush:
      return Span::ENCODE;
    case Action::kPass:
    case Action::kMerge:
      return Span::MERGE;
    case Action::kEvaluate:
      return Span::EVALUATE;
    case Action::kAwaitModel:
    case Action::kAwaitReply:
    case Action::kAwaitEvalResult:
      return Span::WAIT;
    default:
      return std::nullopt;
  }
}

}  // namespace

Trainer::Trainer(const Assignment& assignment, Environment environment)
    : train_step_(environment.train_step),
      transport_(environment.transport),
      clock_(std::move(environment.clock)),
      on_wait_(std::move(environment.on_wait)),
      rounds_(assignment.job(), assignment.plan(), assignment.rank(),
              std::bind_front(&Trainer::Send, this)),
      state_(&plan(), assignment.rank(), &train_step_->device()),
      tuner_(job(), plan(), assignment.rank()) {}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const Assignment& assignment,
                                                         Environment environment,
                                                         const CheckpointReader* checkpoint) {
  std::unique_ptr<Trainer> trainer(new Trainer(assignment, std::move(environment)));
  RETURN_IF_ERROR(trainer->Start(checkpoint));
  return trainer;
}

absl::Status Trainer::Start(const CheckpointReader* checkpoint) {
  std::optional<ResumePoint> resume;
  if (checkpoint != nullptr)
    resume = ResumePoint::Of(*checkpoint, job(), TurnOf(plan(), rounds_.rank()));
  ASSIGN_OR_RETURN(
      syncs_, train_step_->Attach({&rounds_, &state_, resume, std::bind_front(&Trainer::Send, this),
                                   std::bind_front(&Trainer::AwaitFramesInStep, this),
                                   std::bind_front(&Trainer::StartNextStep, this)}));
  for (const std::unique_ptr<ParameterSync>& sync : syncs_) {
    for (const Channel channel : sync->channels()) listeners_.emplace(channel, sync.get());
  }
  if (resume.has_value()) {
    RETURN_IF_ERROR(rounds_.Resume(*resume));
    if (const std::optional<Manifest::Worker>& own = resume->own) restored_rank_ = own->rank();
  } else if (plan().workers(rounds_.rank()).standing() != Plan::Worker::JOINER) {
    rounds_.Start();
  }
  if (rounds_.has_model()) OnModel();
  RETURN_IF_ERROR(Connect());
  LocalOwner* owner = transport_->local_owner();
  return owner != nullptr && checkpoint != nullptr ? owner->Restore(*checkpoint) : absl::OkStatus();
}

void Trainer::OnModel() {
  const Progress& progress = rounds_.progress();
  if (!restored_rank_.has_value())
    train_step_->Deal(TurnOf(plan(), rounds_.rank()), progress.examples());
  inherited_steps_ = rounds_.step_scheduler().steps();
  watch_.earlier = watch_.inherited = progress.train_seconds();
  watch_.waiting = progress.wait_seconds();
  busy_at_push_ = watch_.earlier - watch_.waiting;
}

absl::Status Trainer::Connect() {
  const auto channels = listeners_ | std::views::keys;
  return transport_->Connect(plan(), {channels.begin(), channels.end()},
                             /*joining=*/!rounds_.has_model());
}

absl::Status Trainer::Follow(const Assignment& assignment) {
  const Plan& next = assignment.plan();
  if (next.generation() > plan().generation()) {
    if (RanksTakingPart(next) != RanksTakingPart(plan())) {
      train_step_->Deal(TurnOf(next, rounds_.rank()), rounds_.progress().examples());
      tuner_ = Tuner(job(), next, rounds_.rank());
    }
    rounds_.Regroup(next);
    for (const std::unique_ptr<ParameterSync>& sync : syncs_) RETURN_IF_ERROR(sync->Regroup());
    RETURN_IF_ERROR(Connect());
  }
  if (LocalOwner* owner = transport_->local_owner()) owner->Order(assignment.checkpoint());
  rounds_.Order(assignment.checkpoint());
  NoteHaltOrder(assignment.checkpoint());
  if (assignment.hand_in()) rounds_.Leave();
  return absl::OkStatus();
}

void Trainer::NoteHaltOrder(const CheckpointOrder& order) {
  if (order.halt() && order.number() > order.closed()) {
    halt_ordered_at_ = halt_ordered_at_.value_or(clock_());
    return;
  }
  if (HaltIsOverdue()) rounds_.SetPeriod(Policy::From(job()).min_steps);
  halt_ordered_at_.reset();
}

bool Trainer::HaltIsOverdue() const {
  return halt_ordered_at_.has_value() && clock_() - *halt_ordered_at_ > kLongestPeriodAtHalt;
}

absl::Status Trainer::Advance() {
  RETURN_IF_ERROR(TakeFrames(0));
  if (HaltIsOverdue()) rounds_.SetPeriod(1);
  const Action next = rounds_.Next();
  for (const std::unique_ptr<ParameterSync>& sync : syncs_) sync->Observe(next);
  timeline_.Enter(KindOf(next), rounds_.step_scheduler().rounds(), clock_());
  if (next == Action::kComputeGradient || next == Action::kPush || next == Action::kPass)
    watch_.Start(clock_());
  ASSIGN_OR_RETURN(const TrainStep::Readiness readiness, train_step_->Prepare(rounds_));
  if (readiness == TrainStep::Readiness::kReady) return Perform(next);
  return readiness == TrainStep::Readiness::kAwaitsFrames ? Listen() : absl::OkStatus();
}

absl::Status Trainer::Perform(Action action) {
  switch (action) {
    case Action::kComputeGradient:
      rounds_.OnGradientComputed();
      return train_step_->ComputeGradient(rounds_.step_scheduler().JobStep());
    case Action::kApplyGradient:
      RETURN_IF_ERROR(
          train_step_->ApplyGradient(rounds_.step_scheduler().JobStep(), plan().steps()));
      rounds_.OnGradientApplied();
      return absl::OkStatus();
    case Action::kPush:
      return Push();
    case Action::kReleasePush:
      return ReleasePush();
    case Action::kPass:
      return Pass();
    case Action::kMerge:
      return Merge();
    case Action::kEvaluate:
      return Evaluate();
    case Action::kDonate:
      rounds_.SetClock(watch_.Training(clock_()), watch_.waiting);
      return PerformInSyncs(action);
    case Action::kSave:
      return Save();
    case Action::kAwaitReply:
      return Listen();
    case Action::kHalted:
      watch_.Stop(clock_());
      break;
    case Action::kAwaitModel:
    case Action::kAwaitEvalResult:
    case Action::kDone:
      break;
  }
  return TakeFrames(kLongestWait);
}

absl::Status Trainer::PerformInSyncs(Action action) {
  for (const std::unique_ptr<ParameterSync>& sync : syncs_) RETURN_IF_ERROR(sync->Perform(action));
  return absl::OkStatus();
}

absl::Status Trainer::Listen() { return TakeFrames(kLongestWait, &watch_.waiting); }

absl::Status Trainer::TakeFrames(double seconds, double* waited) {
  for (;; seconds = 0) {
    const double start = clock_();
    ASSIGN_OR_RETURN(const std::optional<Transport::Delivery> next, transport_->Receive(seconds));
    if (waited != nullptr) *waited += clock_() - start;
    if (!next.has_value()) return absl::OkStatus();
    if (const absl::Status taken = TakeFrame(*next); !taken.ok())
      return WithContext("cannot take a frame from " + DescribeOwner(plan(), next->stream.owner),
                         taken);
  }
}

absl::Status Trainer::TakeFrame(const Transport::Delivery& delivery) {
  const auto& [stream, frame, arrived] = delivery;
  const bool had_model = rounds_.has_model();
  const auto [first, end] = listeners_.equal_range(stream.channel);
  if (frame.has_control() ||
      ((frame.has_opened() || frame.has_resend()) && stream.channel == Channel::kChunks)) {
    RETURN_IF_ERROR(rounds_.Receive(stream.owner, frame));
  } else if (first == end) {
    return Invalid("this job has no use for it");
  }
  for (auto listener = first; listener != end && !frame.has_control(); ++listener)
    RETURN_IF_ERROR(listener->second->Receive(stream, frame));

  if (rounds_.has_model() != had_model) OnModel();
  if (frame.has_reply()) tuner_.OnReply(frame.reply(), arrived);
  if (!rounds_.step_scheduler().awaits_reply()) timeline_.OnAnswered(arrived);
  return absl::OkStatus();
}

absl::Status Trainer::AwaitFramesInStep() {
  RETURN_IF_ERROR(on_wait_());
  return rounds_.Next() == Action::kEvaluate ? TakeFrames(kLongestWait) : Listen();
}

void Trainer::Send(StreamId stream, WorkerFrame frame) {
  if (frame.has_push()) tuner_.OnSent(frame.push(), clock_());
  if (frame.has_push() || frame.control().has_report())
    timeline_.OnPush(rounds_.push().round, clock_());
  transport_->Send(stream, std::move(frame));
}

// Skips TrainStep::Prepare, so only a step that never waits for the network may overlap a push.
absl::Status Trainer::StartNextStep() {
  if (rounds_.Next() != Action::kComputeGradient) return absl::OkStatus();
  stepped_at_ = clock_();
  return Perform(Action::kComputeGradient);
}

absl::Status Trainer::Push() {
  ASSIGN_OR_RETURN(const std::optional<double> loss, train_step_->TakeLoss());
  train_loss_ = loss.value_or(train_loss_);
  // Taking the loss has waited for the device, so the steps' time is known.
  const double start = clock_();
  const double busy = watch_.Training(start) - watch_.waiting;
  const int kept = tuner_.BeforePush(rounds_.step_scheduler().steps_since_push(),
                                     busy - std::exchange(busy_at_push_, busy) - push_seconds_ -
                                         std::exchange(merges_since_push_seconds_, 0));
  if (rounds_.closing() && !bytes_before_closing_.has_value()) bytes_before_closing_ = BytesMoved();
  rounds_.BeginPush(
      /*last=*/job().stop().has_seconds() && watch_.Training(start) >= job().stop().seconds(), kept,
      AnnealedPercent(
          train_step_->ShareOfPeakRate(rounds_.step_scheduler().JobStep(), plan().steps())));
  push_seconds_ = 0;
  RETURN_IF_ERROR(PerformPush(Action::kPush, start));
  rounds_.EndPush();
  return absl::OkStatus();
}

absl::Status Trainer::ReleasePush() {
  RETURN_IF_ERROR(rounds_.ReleasePush());
  return PerformPush(Action::kReleasePush, clock_());
}

absl::Status Trainer::Pass() {
  rounds_.BeginPass();
  RETURN_IF_ERROR(PerformInSyncs(Action::kPass));
  rounds_.EndPush();
  return absl::OkStatus();
}

absl::Status Trainer::PerformPush(Action action, double start) {
  const double waited_before = watch_.waiting;
  RETURN_IF_ERROR(PerformInSyncs(action));
  // The rest of a push that runs beside a step counts as that step's time. A sharded worker with no
  // batch spends its push waiting for the others' pass.
  const double seconds = std::exchange(stepped_at_, std::nullopt).value_or(clock_()) - start -
                         (watch_.waiting - waited_before);
  push_seconds_ += seconds;
  coding_seconds_ += seconds;
  return absl::OkStatus();
}

absl::Status Trainer::Merge() {
  const double start = clock_();
  RETURN_IF_ERROR(PerformInSyncs(Action::kMerge));
  RETURN_IF_ERROR(rounds_.Merge());
  watch_.OnRound(start);
  merge_seconds_ = clock_() - start;
  coding_seconds_ += merge_seconds_;
  merges_since_push_seconds_ += merge_seconds_;
  if (const std::optional<int> period =
          tuner_.AfterMerge(rounds_.decision(), push_seconds_ + merge_seconds_))
    rounds_.SetPeriod(*period);
  return absl::OkStatus();
}

absl::Status Trainer::Evaluate() {
  RETURN_IF_ERROR(train_step_->device().Synchronize());
  const double start = clock_();
  watch_.Stop(start);
  RETURN_IF_ERROR(PerformInSyncs(Action::kEvaluate));
  std::optional<EvalPartial> eval_partial = EvalPartial();
  if (rounds_.step_scheduler().rounds() > 0 && rounds_.eval_share().has_value()) {
    ASSIGN_OR_RETURN(eval_partial, train_step_->Evaluate(state_.values(StateDict::kModel)));
  }
  if (eval_partial.has_value()) {
    RETURN_IF_ERROR(state_.Hash(*eval_partial));
    rounds_.OnEvaluated(*std::move(eval_partial), clock_() - start);
  } else {
    RETURN_IF_ERROR(TakeFrames(kLongestWait));
  }
  watch_.Excuse(clock_() - start);
  return absl::OkStatus();
}

absl::Status Trainer::Save() {
  rounds_.SetClock(watch_.Training(clock_()), watch_.waiting);
  CheckpointShare share = rounds_.Save();
  train_step_->AddTo(*share.manifest.mutable_workers(0));
  RETURN_IF_ERROR(state_.Save(share));
  if (LocalOwner* owner = transport_->local_owner()) owner->AddState(share);
  share_ = std::move(share);
  return absl::OkStatus();
}

void Trainer::AddTo(TaskReport& report) const {
  *report.mutable_worker() = Status();
  report.set_generation(plan().generation());
  report.set_has_model(rounds_.has_model());
  const bool delivered = std::ranges::all_of(
      syncs_, [](const auto& sync) { return sync->WaitingFor(Action::kDone).empty(); });
  // Under BSP a worker that is leaving steps on, so some push is always on its way.
  report.set_handed_in(rounds_.handed_in() && (delivered || job().sync().has_bsp()));
  report.set_ending(rounds_.ending());
  report.set_out_of_batches(rounds_.finished());
  if (rounds_.done() && delivered && report.phase() < TaskReport::FINISHED) {
    report.set_phase(TaskReport::FINISHED);
    *report.mutable_trace() = Trace();
  }
  report.clear_outages();
  report.clear_unconnected();
  report.clear_refusals();
  transport_->AddTo(report);
}

WorkerStatus Trainer::Status() const {
  WorkerStatus status;
  status.set_device(train_step_->device().Description());
  status.set_steps(rounds_.step_scheduler().steps());
  status.set_rounds(rounds_.step_scheduler().rounds());
  status.set_job_examples(rounds_.progress().examples());
  status.set_train_seconds(watch_.Training(clock_()));
  status.set_wait_seconds(watch_.waiting);
  if (const double own = status.train_seconds() - watch_.inherited; own > 0) {
    status.set_examples_per_second(
        static_cast<double>((status.steps() - inherited_steps_) * job().batch_size()) / own);
  }
  status.set_stalls(watch_.stalls);
  status.set_last_stall_seconds(watch_.last_stall);
  status.set_stall_seconds(watch_.stalled);
  status.set_bytes_pushed(transport_->traffic().sent);
  status.set_bytes_pulled(transport_->traffic().received);
  if (bytes_before_closing_.has_value())
    status.set_closing_bytes(BytesMoved() - *bytes_before_closing_);
  status.set_train_loss(train_loss_);
  status.set_clipped_updates(rounds_.clipped_updates());
  status.set_late_updates(rounds_.late_updates());
  status.set_coding_seconds(coding_seconds_);
  if (tuner_.active()) *status.mutable_tuning() = tuner_.tuning();
  const EvalResult& eval_result = rounds_.eval_result();
  status.set_replica_hash(HashText(eval_result.replica_hash()));
  status.set_replica_round(eval_result.rounds());
  *status.mutable_metrics() = eval_result.metrics();
  train_step_->AddTo(status);
  status.set_waiting_for(WaitingFor());
  return status;
}

int64_t Trainer::BytesMoved() const {
  return transport_->traffic().sent + transport_->traffic().received;
}

std::string Trainer::WaitingFor() const {
  const Action next = rounds_.Next();
  for (const std::unique_ptr<ParameterSync>& sync : syncs_) {
    if (std::string awaited = sync->WaitingFor(next); !awaited.empty()) return awaited;
  }
  const std::string controller = DescribeOwner(plan(), ControllerOf(plan()));
  if (next == Action::kAwaitReply)
    return absl::StrCat("round ", rounds_.progress().rounds(), " from ", controller);
  if (next == Action::kAwaitEvalResult) return "the other workers' evaluations, from " + controller;
  if (next == Action::kHalted) return "the job to store its checkpoint and stop";
  return next == Action::kAwaitModel ? "the model, from another worker" : "";
}

absl::StatusOr<std::map<int, std::vector<float>>> Trainer::CopyModel() const {
  std::map<int, std::vector<float>> model;
  RETURN_IF_ERROR(state_.ReadModel(
      rounds_.ends_with_best() ? StateDict::kBest : StateDict::kModel,
      [&](int index, std::vector<float> values) { model[index] = std::move(values); }));
  return model;
}

}  // namespace tandem
