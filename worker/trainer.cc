#include "worker/trainer.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/schema/objective.h"
#include "common/sync/layout.h"

namespace tandem {
namespace {

constexpr double kLongestWait = 0.1;

}  // namespace

Trainer::Trainer(Assignment assignment, Learner* learner, Transport* transport)
    : assignment_(std::move(assignment)),
      learner_(learner),
      transport_(transport),
      arena_(&learner->device()),
      participant_(assignment_.job(), &assignment_.plan(), assignment_.rank(), learner->buffers(),
                   arena_, std::bind_front(&Trainer::Send, this)),
      tuner_(assignment_.job(), assignment_.plan(), assignment_.rank()) {}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(Assignment assignment, Learner* learner,
                                                         Transport* transport) {
  std::unique_ptr<Trainer> trainer(new Trainer(std::move(assignment), learner, transport));
  RETURN_IF_ERROR(trainer->arena_.status());
  trainer->participant_.Start();
  return trainer;
}

absl::Status Trainer::Advance() {
  RETURN_IF_ERROR(TakeFrames(0));
  switch (participant_.Next()) {
    case Action::kComputeGradient:
      if (!running_since_.has_value()) running_since_ = Now();
      participant_.OnGradientComputed();
      return learner_->ComputeGradient();
    case Action::kApplyGradient:
      learner_->ApplyGradient(participant_.pacer().JobStep(), assignment_.plan().steps());
      participant_.OnGradientApplied();
      break;
    case Action::kPush:
      if (!running_since_.has_value()) running_since_ = Now();
      return Push();
    case Action::kMerge:
      Merge();
      break;
    case Action::kEvaluate:
      return Evaluate();
    case Action::kAwaitReply:
      return TakeFrames(kLongestWait, &wait_seconds_);
    case Action::kAwaitVerdict:
      return TakeFrames(kLongestWait);
    case Action::kDone:
      break;
  }
  return absl::OkStatus();
}

absl::Status Trainer::TakeFrames(double seconds, double* waited) {
  for (;; seconds = 0) {
    const double start = Now();
    ASSIGN_OR_RETURN(const std::optional<Transport::Delivery> next, transport_->Receive(seconds));
    if (waited != nullptr) *waited += Now() - start;
    if (!next.has_value()) return absl::OkStatus();
    if (const absl::Status status = participant_.Receive(next->owner, next->frame); !status.ok()) {
      return WithContext(
          "cannot take a frame from shard " + assignment_.plan().owners(next->owner).name(),
          status);
    }
    if (next->frame.has_reply()) tuner_.OnReply(next->frame.reply(), next->arrived);
    if (next->frame.has_verdict()) RETURN_IF_ERROR(KeepIfBest());
  }
}

void Trainer::Send(int owner, WorkerFrame frame) {
  if (frame.has_push()) tuner_.OnSent(frame.push(), Now());
  transport_->Send(owner, std::move(frame));
}

absl::Status Trainer::Push() {
  ASSIGN_OR_RETURN(const std::optional<double> loss, learner_->TakeLoss());
  train_loss_ = loss.value_or(train_loss_);
  const StopConfig& stop = assignment_.job().stop();
  // Taking the loss has waited for the device, so the steps' time is known.
  const double busy = TrainSeconds() - wait_seconds_;
  const int kept =
      tuner_.BeforePush(participant_.pacer().steps_since_push(),
                        busy - std::exchange(busy_at_push_, busy) - push_seconds_ - merge_seconds_);
  const double start = Now();
  RETURN_IF_ERROR(
      participant_.Push(/*last=*/stop.has_seconds() && TrainSeconds() >= stop.seconds(), kept));
  push_seconds_ = Now() - start;
  return absl::OkStatus();
}

void Trainer::Merge() {
  const double start = Now();
  participant_.Merge();
  merge_seconds_ = Now() - start;
  if (const std::optional<int> period =
          tuner_.AfterMerge(participant_.lead_reply(), push_seconds_ + merge_seconds_)) {
    participant_.SetPeriod(*period);
  }
}

absl::Status Trainer::Evaluate() {
  RETURN_IF_ERROR(learner_->device().Synchronize());
  earlier_seconds_ = TrainSeconds();
  running_since_.reset();
  Tally tally;
  if (participant_.pacer().rounds() > 0) {
    ASSIGN_OR_RETURN(tally, learner_->Evaluate(participant_.replica().published()));
  }
  return participant_.OnEvaluated(std::move(tally));
}

// No step comes between an evaluation and its verdict, so the global model is still the one tested.
absl::Status Trainer::KeepIfBest() {
  const Metrics& metrics = participant_.metrics();
  if (!assignment_.job().eval().keep_best() || !metrics.has_loss() ||
      (best_.has_value() &&
       !Objective(assignment_.plan().schema()).Better(metrics, best_->metrics))) {
    return absl::OkStatus();
  }
  best_.reset();
  std::vector<float> model;
  if (assignment_.rank() == 0) {
    ASSIGN_OR_RETURN(model, CopyModel());
  }
  best_ = {metrics, participant_.tally(), std::move(model)};
  return absl::OkStatus();
}

double Trainer::TrainSeconds() const {
  return earlier_seconds_ + (running_since_.has_value() ? Now() - *running_since_ : 0);
}

WorkerStatus Trainer::Status() const {
  WorkerStatus status;
  status.set_device(learner_->device().Description());
  status.set_steps(participant_.pacer().steps());
  status.set_rounds(participant_.pacer().rounds());
  status.set_job_examples(participant_.job_examples());
  status.set_train_seconds(TrainSeconds());
  status.set_wait_seconds(wait_seconds_);
  if (status.train_seconds() > 0) {
    status.set_examples_per_second(
        static_cast<double>(status.steps() * assignment_.job().batch_size()) /
        status.train_seconds());
  }
  status.set_bytes_pushed(transport_->traffic().sent);
  status.set_bytes_pulled(transport_->traffic().received);
  status.set_train_loss(train_loss_);
  if (tuner_.active()) *status.mutable_tuning() = tuner_.tuning();
  const bool shows_best = done() && best_.has_value();
  const Tally& tally = shows_best ? best_->tally : participant_.tally();
  status.set_replica_hash(HashText(tally.replica_hash()));
  status.set_replica_round(tally.rounds());
  *status.mutable_metrics() = shows_best ? best_->metrics : participant_.metrics();

  const std::string& owner = assignment_.plan().owners(participant_.AwaitedOwner()).name();
  if (participant_.Next() == Action::kAwaitReply) {
    status.set_waiting_for(absl::StrCat("round ", status.rounds(), " from shard ", owner));
  } else if (participant_.Next() == Action::kAwaitVerdict) {
    status.set_waiting_for("the other workers' evaluations, from shard " + owner);
  }
  return status;
}

absl::StatusOr<std::vector<float>> Trainer::CopyModel() {
  if (done() && best_.has_value()) return best_->model;
  std::vector<float> model(ValueCount(assignment_.plan().layout()));
  RETURN_IF_ERROR(CopyToHost(learner_->device(), model.data(), participant_.replica().published(),
                             model.size() * sizeof(float)));
  return model;
}

}  // namespace tandem
