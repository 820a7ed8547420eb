#include "worker/sync/dense/sync_client.h"

#include <algorithm>
#include <utility>

#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "common/schema/objective.h"
#include "kernels/ops/ops.h"

namespace tandem {

SyncClient::SyncClient(const Job& job, Plan plan, int rank, ModelBuffers model, Arena& arena,
                       Send send)
    : job_(job),
      plan_(std::move(plan)),
      rank_(rank),
      model_(model),
      device_(&arena.device()),
      send_(std::move(send)),
      step_scheduler_(Policy::From(job), job.workers(), rank, plan_.steps()),
      replica_(job, &plan_, rank, model, arena),
      best_(job.eval().keep_best() ? arena.New<float>(ValueCount(plan_.layout())) : nullptr),
      arrays_(&plan_, device_,
              {{"model", job.plan().sharded() ? nullptr : replica_.global_weights(), true, true},
               {"best", best_, true, true},
               {"first_moment", model.moments[0], job.sync().has_bsp(), false},
               {"second_moment", model.moments[1], job.sync().has_bsp(), false},
               {"weights", job.sync().has_bsp() ? nullptr : model.weights, false, true},
               {"residual", replica_.residual(), false, false}}),
      pushed_at_(Fragments(plan_)) {
  step_scheduler_.Regroup(RanksTakingPart(plan_));
  SetPeriod(Policy::From(job).min_steps);
}

void SyncClient::Start() {
  replica_.Start();
  has_model_ = true;
  progress_.set_evaluate(true);
}

void SyncClient::Regroup(const Plan& plan) {
  if (step_scheduler_.Next() == Action::kAwaitEvalResult &&
      TurnOf(plan, rank_) != TurnOf(plan_, rank_))
    step_scheduler_.Evaluate();
  plan_ = plan;
  step_scheduler_.Regroup(RanksTakingPart(plan_));
  saved_ = 0;
  wanted_.clear();
  // The donor may be gone, and the round that only it had merged may be done again.
  joining_version_ = 0;
  joined_chunks_.clear();
  if (!has_model_) resend_buffer_ = ResendBuffer();
}

void SyncClient::Order(const CheckpointOrder& order) {
  closed_checkpoint_ = std::max(closed_checkpoint_, order.closed());
  if (!order.at_once() || std::exchange(ordered_save_, order.number()) == order.number()) return;
  save_due_ = order.number();
  if (order.halt()) halt_at_ = order.number();
}

void SyncClient::EndSteps(bool finished) {
  step_scheduler_.TakeNoMoreSteps();
  finished_ = finished;
}

void SyncClient::Leave() {
  if (rounds_to_leave_.has_value()) return;
  // Under BSP a worker holds nothing back that the others could use.
  rounds_to_leave_ = has_model_ && !done() && !job_.sync().has_bsp() ? Fragments(plan_) : 0;
  SetPeriod(1);
}

void SyncClient::SetPeriod(int steps) {
  step_scheduler_.SetMinSteps(
      rounds_to_leave_.has_value() ? 1 : ops::DivideUp(steps, Fragments(plan_)));
}

Action SyncClient::Next() const {
  if (!has_model_) return Action::kAwaitModel;
  const Action next = step_scheduler_.Next();
  // Under BSP the weights are not a round's model until its gradient has been applied.
  if (next == Action::kApplyGradient) return next;
  if (std::ranges::any_of(wanted_, [&](const auto& want) { return want.second <= version(); }))
    return Action::kDonate;
  if (next == Action::kEvaluate || next == Action::kAwaitEvalResult) return next;
  if (save_due_ != 0) return Action::kSave;
  return halts() && next != Action::kDone ? Action::kHalted : next;
}

int64_t SyncClient::UsualSamples() const {
  if (step_scheduler_.steps() == 0) return 0;
  if (job_.sync().has_bsp()) return HasResiduals(job_, plan_) ? job_.batch_size() : 0;
  return ops::DivideUp(step_scheduler_.steps() * job_.batch_size() * Fragments(plan_),
                       std::max<int64_t>(step_scheduler_.rounds(), 1));
}

absl::Status SyncClient::Push(bool last, int kept,
                              absl::FunctionRef<absl::Status()> while_encoding) {
  pushed_whole_ = rounds_to_leave_ > 0;
  const bool closes = closing();
  if (closes) kept = Codec::kClosing;
  if (closes && job_.sync().has_bsp())
    device_->Run(ops::Fill{model_.gradient, ParameterCount(plan_.layout()), 0});
  replica_.Begin(step_scheduler_.rounds(), kept, pushed_whole_);
  ASSIGN_OR_RETURN(const bool finite, replica_.UpdateIsFinite());
  if (!finite) {
    return absl::OutOfRangeError(absl::StrCat("the update is NaN or infinite at step ",
                                              step_scheduler_.steps(),
                                              "; try a lower learning rate"));
  }
  // A step after this push would miss this round's fragment.
  if (last || closes || pushed_whole_) step_scheduler_.TakeNoMoreSteps();
  const int64_t lead_steps = step_scheduler_.OnPushed();
  const int64_t fragment_steps =
      step_scheduler_.steps() -
      std::exchange(pushed_at_[step_scheduler_.rounds() % Fragments(plan_)],
                    step_scheduler_.steps());
  const auto samples = [&](int place) {
    if (closes) return UsualSamples();
    return (place == 0 ? lead_steps : fragment_steps) * job_.batch_size();
  };
  return replica_.Encode([&](int place) { return samples(place) > 0; }, while_encoding,
                         [&](int place, const absl::Cord& payload) {
                           WorkerFrame frame;
                           tandem::Push& push = *frame.mutable_push();
                           push.set_round(step_scheduler_.rounds());
                           push.set_chunk(replica_.chunks()[place]);
                           push.set_samples(payload.empty() ? 0 : samples(place));
                           push.set_last(last);
                           push.set_kept(kept);
                           push.set_examples(progress_.examples());
                           push.set_raw(pushed_whole_);
                           push.set_unfinished(HasGuests(job_) && !finished_);
                           if (place == 0 && (lead_steps > 0 || closes) && !memo_.empty())
                             (*push.mutable_memos())[rank_] = memo_;
                           push.set_payload(payload);
                           resend_buffer_.OnPushed(push);
                           const int owner = plan_.chunks(push.chunk()).owner();
                           send_(owner, std::move(frame));
                         });
}

void SyncClient::Merge() {
  replica_.Merge();
  std::vector<int64_t> steps;
  for (const int64_t samples : lead_reply_.samples()) steps.push_back(samples / job_.batch_size());
  step_scheduler_.OnMerged(steps, lead_reply_.evaluate(),
                           lead_reply_.kept() == Codec::kClosing && HasResiduals(job_, plan_));
  if (lead_reply_.has_last_round()) step_scheduler_.TakeNoMoreSteps();
  progress_.set_rounds(step_scheduler_.rounds());
  progress_.set_examples(lead_reply_.examples());
  progress_.set_evaluate(lead_reply_.evaluate());
  progress_.set_last(lead_reply_.evaluate() && lead_reply_.has_last_round());
  save_due_ = lead_reply_.checkpoint();
  if (lead_reply_.halt()) halt_at_ = lead_reply_.checkpoint();
  if (pushed_whole_ && rounds_to_leave_.has_value()) --*rounds_to_leave_;
}

absl::Status SyncClient::OnEvaluated(EvalPartial eval_partial) {
  uint64_t hash = 0;
  if (step_scheduler_.rounds() == 0) RETURN_IF_ERROR(replica_.HashStatistics());
  RETURN_IF_ERROR(
      replica_.ReadGlobalWeights([&](const Plan::Chunk& chunk, absl::Span<const float> values) {
        hash += HashParameters(chunk.offset(), values);
      }));
  eval_partial_ = std::move(eval_partial);
  eval_partial_.set_rounds(step_scheduler_.rounds());
  eval_partial_.set_replica_hash(hash);
  eval_partial_.set_last(progress_.last());
  step_scheduler_.OnEvalPartialSent();
  SendEvalPartial();
  return absl::OkStatus();
}

void SyncClient::SendEvalPartial() {
  WorkerFrame frame;
  *frame.mutable_eval_partial() = eval_partial_;
  send_(plan_.chunks(0).owner(), std::move(frame));
}

void SyncClient::Resend(int owner) {
  wanted_.erase(owner);
  if (!has_model_) return SendSnapshotRequest(owner);
  const bool eval_aggregator = owner == plan_.chunks(0).owner();
  if (eval_aggregator && progress_.has_eval_result()) {
    WorkerFrame frame;
    *frame.mutable_eval_result() = progress_.eval_result();
    send_(owner, std::move(frame));
  }
  if (saved_ != 0) SendSave(owner);
  for (WorkerFrame& frame : resend_buffer_.FramesFor(plan_, owner)) send_(owner, std::move(frame));
  if (eval_aggregator && step_scheduler_.Next() == Action::kAwaitEvalResult) SendEvalPartial();
}

absl::Status SyncClient::Receive(int owner, const OwnerFrame& frame) {
  if (frame.has_reply()) return ReceiveReply(owner, frame.reply());
  if (frame.has_snapshot()) return ReceiveSnapshot(owner, frame.snapshot());
  if (frame.has_opened()) {
    Resend(owner);
  } else if (frame.has_snapshot_request()) {
    wanted_[owner] = frame.snapshot_request().version();
  } else if (frame.has_eval_result() && owner == plan_.chunks(0).owner()) {
    ReceiveEvalResult(frame.eval_result());
  } else {
    return Invalid("it is not a frame that this shard may send");
  }
  return absl::OkStatus();
}

// No step comes between an evaluation and its result, so the global model is still the one tested.
void SyncClient::ReceiveEvalResult(const EvalResult& eval_result) {
  if (step_scheduler_.Next() != Action::kAwaitEvalResult ||
      eval_result.rounds() != progress_.rounds())
    return;
  *progress_.mutable_eval_result() = eval_result;
  step_scheduler_.OnEvalResult(eval_result.stop());
  if (best_ == nullptr || !eval_result.metrics().has_loss() ||
      (progress_.has_best() &&
       !Objective(plan_.schema()).Better(eval_result.metrics(), progress_.best().metrics()))) {
    return;
  }
  *progress_.mutable_best() = eval_result;
  device_->Run(ops::Scale{best_, replica_.global_weights(), 1, ValueCount(plan_.layout())});
}

absl::Status SyncClient::CheckOwner(int owner, int chunk) const {
  if (chunk >= 0 && chunk < plan_.chunks_size() && plan_.chunks(chunk).owner() == owner)
    return absl::OkStatus();
  return Invalid("chunk ", chunk, " is not that shard's");
}

absl::Status SyncClient::ReceiveReply(int owner, const Reply& reply) {
  const int chunk = reply.chunk();
  RETURN_IF_ERROR(CheckOwner(owner, chunk));
  // One that comes before its push comes again after it.
  if (reply.round() != step_scheduler_.rounds() || !resend_buffer_.Awaits(chunk))
    return absl::OkStatus();
  if (reply.samples().empty() ||
      std::ranges::any_of(reply.samples(), [](int64_t n) { return n < 0 || n > kMostSamples; })) {
    return Invalid("it does not list each worker's samples");
  }
  const std::vector<int>& chunks = replica_.chunks();
  RETURN_IF_ERROR(
      replica_.Accept(static_cast<int>(std::ranges::lower_bound(chunks, chunk) - chunks.begin()),
                      reply.kept(), reply.payload()));
  if (chunk == 0) {
    lead_reply_ = reply;
    lead_reply_.clear_payload();
  }
  resend_buffer_.OnReply(reply, plan_.chunks(chunk).since());
  if (!resend_buffer_.FirstAwaited().has_value()) step_scheduler_.OnReplyComplete();
  return absl::OkStatus();
}

}  // namespace tandem
