#include "worker/trainer.h"

#include <functional>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/sync/layout.h"

namespace tandem {
namespace {

constexpr double kLongestWait = 0.02;

}  // namespace

Trainer::Trainer(const Assignment& assignment, Learner* learner, Transport* transport)
    : job_(assignment.job()),
      rank_(assignment.rank()),
      learner_(learner),
      transport_(transport),
      arena_(&learner->device()),
      participant_(job_, assignment.plan(), rank_, learner->buffers(), arena_,
                   std::bind_front(&Trainer::Send, this)),
      tuner_(job_, assignment.plan(), rank_) {
  if (plan().layout().has_table())
    learner->UseRows(&table_.emplace(job_, plan(), rank_, std::bind_front(&Trainer::Send, this)));
}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const Assignment& assignment,
                                                         Learner* learner, Transport* transport,
                                                         const CheckpointReader* checkpoint) {
  std::unique_ptr<Trainer> trainer(new Trainer(assignment, learner, transport));
  RETURN_IF_ERROR(trainer->arena_.status());
  const bool joining =
      assignment.plan().workers(assignment.rank()).standing() == Plan::Worker::JOINER;
  if (checkpoint != nullptr) {
    ASSIGN_OR_RETURN(const std::optional<Manifest::Worker> own,
                     trainer->participant_.Restore(*checkpoint));
    trainer->OnModel(own);
  } else if (!joining) {
    trainer->participant_.Start();
    trainer->OnModel(std::nullopt);
  }
  transport->Connect(assignment.plan(), joining);
  return trainer;
}

void Trainer::OnModel(const std::optional<Manifest::Worker>& own) {
  const Progress& progress = participant_.progress();
  if (own.has_value()) {
    inherited_steps_ = own->steps();
    learner_->Resume(TurnOf(plan(), rank_), own->steps(), own->data_position());
  } else {
    learner_->Deal(TurnOf(plan(), rank_), progress.examples());
  }
  watch_.earlier = watch_.inherited = progress.train_seconds();
  watch_.waiting = progress.wait_seconds();
  busy_at_push_ = watch_.earlier - watch_.waiting;
}

void Trainer::Follow(const Assignment& assignment) {
  const Plan& next = assignment.plan();
  if (next.generation() > plan().generation()) {
    if (RanksTakingPart(next) != RanksTakingPart(plan())) {
      learner_->Deal(TurnOf(next, rank_), participant_.progress().examples());
      tuner_ = Tuner(job_, next, rank_);
    }
    participant_.Regroup(next);
    if (table_.has_value()) table_->Regroup(next);
    transport_->Connect(next, !participant_.has_model());
  }
  const CheckpointOrder& order = assignment.checkpoint();
  if (order.at_once() && std::exchange(ordered_checkpoint_, order.number()) != order.number()) {
    participant_.OrderSave(order.number());
  }
}

absl::Status Trainer::Advance() {
  RETURN_IF_ERROR(TakeFrames(0));
  if (table_.has_value()) table_->Observe(participant_);
  switch (participant_.Next()) {
    case Action::kComputeGradient:
      watch_.Start(Now());
      return ComputeGradient();
    case Action::kApplyGradient:
      learner_->ApplyGradient(participant_.pacer().JobStep(), plan().steps());
      participant_.OnGradientApplied();
      break;
    case Action::kPush:
      watch_.Start(Now());
      return Push();
    case Action::kMerge:
      Merge();
      break;
    case Action::kEvaluate:
      return Evaluate();
    case Action::kDonate:
      participant_.SetClock(watch_.Training(Now()), watch_.waiting);
      return participant_.Donate();
    case Action::kSave:
      return Save();
    case Action::kAwaitReply:
      return TakeFrames(kLongestWait, &watch_.waiting);
    case Action::kAwaitModel:
    case Action::kAwaitVerdict:
    case Action::kDone:
      return TakeFrames(kLongestWait);
  }
  return absl::OkStatus();
}

absl::Status Trainer::TakeFrames(double seconds, double* waited) {
  for (;; seconds = 0) {
    const double start = Now();
    ASSIGN_OR_RETURN(const std::optional<Transport::Delivery> next, transport_->Receive(seconds));
    if (waited != nullptr) *waited += Now() - start;
    if (!next.has_value()) return absl::OkStatus();
    const bool had_model = participant_.has_model();
    const Routes routes(plan(), rank_);
    if (const absl::Status status = routes.RouteOf(next->stream) == Route::kChunks
                                        ? participant_.Receive(next->stream, next->frame)
                                        : table_->Receive(next->stream, next->frame);
        !status.ok()) {
      return WithContext(
          "cannot take a frame from shard " + plan().owners(routes.OwnerOf(next->stream)).name(),
          status);
    }
    if (participant_.has_model() != had_model) OnModel(std::nullopt);
    if (next->frame.has_reply()) tuner_.OnReply(next->frame.reply(), next->arrived);
  }
}

void Trainer::Send(int stream, WorkerFrame frame) {
  if (frame.has_push()) tuner_.OnSent(frame.push(), Now());
  transport_->Send(stream, std::move(frame));
}

absl::Status Trainer::ComputeGradient() {
  ASSIGN_OR_RETURN(const bool ready, learner_->Ready());
  if (!ready) return TakeFrames(kLongestWait, &watch_.waiting);
  participant_.OnGradientComputed();
  return learner_->ComputeGradient(participant_.pacer().JobStep());
}

absl::Status Trainer::Push() {
  ASSIGN_OR_RETURN(const std::optional<double> loss, learner_->TakeLoss());
  train_loss_ = loss.value_or(train_loss_);
  // Taking the loss has waited for the device, so the steps' time is known.
  const double start = Now();
  const double busy = watch_.Training(start) - watch_.waiting;
  const int kept =
      tuner_.BeforePush(participant_.pacer().steps_since_push(),
                        busy - std::exchange(busy_at_push_, busy) - push_seconds_ - merge_seconds_);
  const bool last = job_.stop().has_seconds() && watch_.Training(start) >= job_.stop().seconds();
  RETURN_IF_ERROR(participant_.Push(last, kept));
  push_seconds_ = Now() - start;
  return absl::OkStatus();
}

void Trainer::Merge() {
  const double start = Now();
  participant_.Merge();
  watch_.OnRound(start);
  merge_seconds_ = Now() - start;
  if (const std::optional<int> period =
          tuner_.AfterMerge(participant_.lead_reply(), push_seconds_ + merge_seconds_)) {
    participant_.SetPeriod(*period);
  }
}

absl::Status Trainer::Evaluate() {
  RETURN_IF_ERROR(learner_->device().Synchronize());
  const double start = Now();
  watch_.Stop(start);
  std::optional<Tally> tally = Tally();
  if (participant_.pacer().rounds() > 0) {
    ASSIGN_OR_RETURN(tally, learner_->Evaluate(participant_.replica().published()));
  }
  if (!tally.has_value()) RETURN_IF_ERROR(TakeFrames(kLongestWait));
  watch_.Excuse(Now() - start);
  return tally.has_value() ? participant_.OnEvaluated(*std::move(tally)) : absl::OkStatus();
}

absl::Status Trainer::Save() {
  participant_.SetClock(watch_.Training(Now()), watch_.waiting);
  ASSIGN_OR_RETURN(share_, participant_.Save(learner_->data_position()));
  return absl::OkStatus();
}

WorkerStatus Trainer::Status() const {
  WorkerStatus status;
  status.set_device(learner_->device().Description());
  status.set_steps(participant_.pacer().steps());
  status.set_rounds(participant_.pacer().rounds());
  status.set_job_examples(participant_.progress().examples());
  status.set_train_seconds(watch_.Training(Now()));
  status.set_wait_seconds(watch_.waiting);
  if (const double own = status.train_seconds() - watch_.inherited; own > 0) {
    status.set_examples_per_second(
        static_cast<double>((status.steps() - inherited_steps_) * job_.batch_size()) / own);
  }
  status.set_stalls(watch_.stalls);
  status.set_last_stall_seconds(watch_.last_stall);
  status.set_bytes_pushed(transport_->traffic().sent);
  status.set_bytes_pulled(transport_->traffic().received);
  status.set_train_loss(train_loss_);
  if (tuner_.active()) *status.mutable_tuning() = tuner_.tuning();
  const Verdict& verdict = participant_.verdict();
  status.set_replica_hash(HashText(verdict.replica_hash()));
  status.set_replica_round(verdict.rounds());
  *status.mutable_metrics() = verdict.metrics();

  status.set_waiting_for(WaitingFor());
  return status;
}

std::string Trainer::WaitingFor() const {
  const Action next = participant_.Next();
  const std::string& owner = plan().owners(participant_.AwaitedOwner()).name();
  if (next == Action::kAwaitReply)
    return absl::StrCat("round ", participant_.pacer().rounds(), " from shard ", owner);
  if (next == Action::kAwaitVerdict) return "the other workers' evaluations, from shard " + owner;
  if (next == Action::kAwaitModel) return "the model, from another worker";
  if (!table_.has_value() || (next != Action::kComputeGradient && next != Action::kEvaluate))
    return "";
  const std::optional<int> shard = table_->AwaitedOwner(
      next == Action::kEvaluate ? RowSource::Use::kTest : RowSource::Use::kTraining);
  return shard.has_value() ? "rows from shard " + plan().owners(*shard).name() : "";
}

absl::StatusOr<std::vector<float>> Trainer::CopyModel() {
  std::vector<float> model(ValueCount(plan().layout()));
  RETURN_IF_ERROR(CopyToHost(learner_->device(), model.data(), participant_.result(),
                             model.size() * sizeof(float)));
  return model;
}

}  // namespace tandem
