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

Participant::Participant(const Job& job, Plan plan, int rank, ModelBuffers model, Arena& arena,
                         Send send)
    : job_(job),
      plan_(std::move(plan)),
      rank_(rank),
      model_(model),
      device_(&arena.device()),
      send_(std::move(send)),
      pacer_(Policy::From(job), job.workers(), rank, plan_.steps()),
      replica_(job, &plan_, rank, model, arena),
      best_(job.eval().keep_best() ? arena.New<float>(ValueCount(plan_.layout())) : nullptr),
      arrays_(&plan_, device_,
              {{"model", job.plan().sharded() ? nullptr : replica_.published(), true, true},
               {"best", best_, true, true},
               {"first_moment", model.moments[0], job.sync().has_bsp(), false},
               {"second_moment", model.moments[1], job.sync().has_bsp(), false},
               {"weights", job.sync().has_bsp() ? nullptr : model.weights, false, true},
               {"residual", replica_.residual(), false, false}}),
      pushed_at_(Fragments(plan_)) {
  pacer_.Regroup(RanksTakingPart(plan_));
  SetPeriod(Policy::From(job).min_steps);
}

void Participant::Start() {
  replica_.Start();
  has_model_ = true;
  progress_.set_evaluate(true);
}

void Participant::Regroup(const Plan& plan) {
  if (pacer_.Next() == Action::kAwaitVerdict && TurnOf(plan, rank_) != TurnOf(plan_, rank_))
    pacer_.Evaluate();
  plan_ = plan;
  pacer_.Regroup(RanksTakingPart(plan_));
  saved_ = 0;
  wanted_.clear();
  // The donor may be gone, and the round that only it had merged may be done again.
  joining_version_ = 0;
  joined_chunks_.clear();
  if (!has_model_) ledger_ = Ledger();
}

void Participant::Order(const CheckpointOrder& order) {
  closed_checkpoint_ = std::max(closed_checkpoint_, order.closed());
  if (!order.at_once() || std::exchange(ordered_save_, order.number()) == order.number()) return;
  save_due_ = order.number();
  if (order.halt()) halt_at_ = order.number();
}

void Participant::EndSteps(bool finished) {
  pacer_.TakeNoMoreSteps();
  finished_ = finished;
}

void Participant::Leave() {
  if (rounds_to_leave_.has_value()) return;
  // Under BSP a worker holds nothing back that the others could use.
  rounds_to_leave_ = has_model_ && !done() && !job_.sync().has_bsp() ? Fragments(plan_) : 0;
  SetPeriod(1);
}

void Participant::SetPeriod(int steps) {
  pacer_.SetMinSteps(rounds_to_leave_.has_value() ? 1 : ops::DivideUp(steps, Fragments(plan_)));
}

Action Participant::Next() const {
  if (!has_model_) return Action::kAwaitModel;
  const Action next = pacer_.Next();
  // Under BSP the weights are not a round's model until its gradient has been applied.
  if (next == Action::kApplyGradient) return next;
  if (std::ranges::any_of(wanted_, [&](const auto& want) { return want.second <= version(); }))
    return Action::kDonate;
  if (next == Action::kEvaluate || next == Action::kAwaitVerdict) return next;
  if (save_due_ != 0) return Action::kSave;
  return halts() && next != Action::kDone ? Action::kHalted : next;
}

int64_t Participant::UsualSamples() const {
  if (pacer_.steps() == 0) return 0;
  if (job_.sync().has_bsp()) return HasResiduals(job_, plan_) ? job_.batch_size() : 0;
  return ops::DivideUp(pacer_.steps() * job_.batch_size() * Fragments(plan_),
                       std::max<int64_t>(pacer_.rounds(), 1));
}

absl::Status Participant::Push(bool last, int kept,
                               absl::FunctionRef<absl::Status()> while_encoding) {
  pushed_whole_ = rounds_to_leave_ > 0;
  const bool closes = closing();
  if (closes) kept = Codec::kClosing;
  if (closes && job_.sync().has_bsp())
    device_->Run(ops::Fill{model_.gradient, ParameterCount(plan_.layout()), 0});
  replica_.Begin(pacer_.rounds(), kept, pushed_whole_);
  ASSIGN_OR_RETURN(const bool finite, replica_.UpdateIsFinite());
  if (!finite) {
    return absl::OutOfRangeError(absl::StrCat("the update is NaN or infinite at step ",
                                              pacer_.steps(), "; try a lower learning rate"));
  }
  // A step after this push would miss this round's fragment.
  if (last || closes || pushed_whole_) pacer_.TakeNoMoreSteps();
  const int64_t lead_steps = pacer_.OnPushed();
  const int64_t fragment_steps =
      pacer_.steps() -
      std::exchange(pushed_at_[pacer_.rounds() % Fragments(plan_)], pacer_.steps());
  const auto samples = [&](int place) {
    if (closes) return UsualSamples();
    return (place == 0 ? lead_steps : fragment_steps) * job_.batch_size();
  };
  return replica_.Encode([&](int place) { return samples(place) > 0; }, while_encoding,
                         [&](int place, const absl::Cord& payload) {
                           WorkerFrame frame;
                           tandem::Push& push = *frame.mutable_push();
                           push.set_round(pacer_.rounds());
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
                           ledger_.OnPushed(push);
                           const int owner = plan_.chunks(push.chunk()).owner();
                           send_(owner, std::move(frame));
                         });
}

void Participant::Merge() {
  replica_.Merge();
  std::vector<int64_t> steps;
  for (const int64_t samples : lead_reply_.samples()) steps.push_back(samples / job_.batch_size());
  pacer_.OnMerged(steps, lead_reply_.evaluate(),
                  lead_reply_.kept() == Codec::kClosing && HasResiduals(job_, plan_));
  if (lead_reply_.has_last_round()) pacer_.TakeNoMoreSteps();
  progress_.set_rounds(pacer_.rounds());
  progress_.set_examples(lead_reply_.examples());
  progress_.set_evaluate(lead_reply_.evaluate());
  progress_.set_last(lead_reply_.evaluate() && lead_reply_.has_last_round());
  save_due_ = lead_reply_.checkpoint();
  if (lead_reply_.halt()) halt_at_ = lead_reply_.checkpoint();
  if (pushed_whole_ && rounds_to_leave_.has_value()) --*rounds_to_leave_;
}

absl::Status Participant::OnEvaluated(Tally tally) {
  uint64_t hash = 0;
  if (pacer_.rounds() == 0) RETURN_IF_ERROR(replica_.HashStatistics());
  RETURN_IF_ERROR(
      replica_.ReadPublished([&](const Plan::Chunk& chunk, absl::Span<const float> values) {
        hash += HashParameters(chunk.offset(), values);
      }));
  tally_ = std::move(tally);
  tally_.set_rounds(pacer_.rounds());
  tally_.set_replica_hash(hash);
  tally_.set_last(progress_.last());
  pacer_.OnTallySent();
  SendTally();
  return absl::OkStatus();
}

void Participant::SendTally() {
  WorkerFrame frame;
  *frame.mutable_tally() = tally_;
  send_(plan_.chunks(0).owner(), std::move(frame));
}

void Participant::Resend(int owner) {
  wanted_.erase(owner);
  if (!has_model_) return SendWant(owner);
  const bool referee = owner == plan_.chunks(0).owner();
  if (referee && progress_.has_verdict()) {
    WorkerFrame frame;
    *frame.mutable_verdict() = progress_.verdict();
    send_(owner, std::move(frame));
  }
  if (saved_ != 0) SendSave(owner);
  for (WorkerFrame& frame : ledger_.FramesFor(plan_, owner)) send_(owner, std::move(frame));
  if (referee && pacer_.Next() == Action::kAwaitVerdict) SendTally();
}

absl::Status Participant::Receive(int owner, const OwnerFrame& frame) {
  if (frame.has_reply()) return ReceiveReply(owner, frame.reply());
  if (frame.has_snapshot()) return ReceiveSnapshot(owner, frame.snapshot());
  if (frame.has_opened()) {
    Resend(owner);
  } else if (frame.has_want()) {
    wanted_[owner] = frame.want().version();
  } else if (frame.has_verdict() && owner == plan_.chunks(0).owner()) {
    ReceiveVerdict(frame.verdict());
  } else {
    return Invalid("it is not a frame that this shard may send");
  }
  return absl::OkStatus();
}

// No step comes between an evaluation and its verdict, so the global model is still the one tested.
void Participant::ReceiveVerdict(const Verdict& verdict) {
  if (pacer_.Next() != Action::kAwaitVerdict || verdict.rounds() != progress_.rounds()) return;
  *progress_.mutable_verdict() = verdict;
  pacer_.OnVerdict(verdict.stop());
  if (best_ == nullptr || !verdict.metrics().has_loss() ||
      (progress_.has_best() &&
       !Objective(plan_.schema()).Better(verdict.metrics(), progress_.best().metrics()))) {
    return;
  }
  *progress_.mutable_best() = verdict;
  device_->Run(ops::Scale{best_, replica_.published(), 1, ValueCount(plan_.layout())});
}

absl::Status Participant::CheckOwner(int owner, int chunk) const {
  if (chunk >= 0 && chunk < plan_.chunks_size() && plan_.chunks(chunk).owner() == owner)
    return absl::OkStatus();
  return Invalid("chunk ", chunk, " is not that shard's");
}

absl::Status Participant::ReceiveReply(int owner, const Reply& reply) {
  const int chunk = reply.chunk();
  RETURN_IF_ERROR(CheckOwner(owner, chunk));
  // One that comes before its push comes again after it.
  if (reply.round() != pacer_.rounds() || !ledger_.Awaits(chunk)) return absl::OkStatus();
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
  ledger_.OnReply(reply, plan_.chunks(chunk).since());
  if (!ledger_.FirstAwaited().has_value()) pacer_.OnReplyComplete();
  return absl::OkStatus();
}

}  // namespace tandem
